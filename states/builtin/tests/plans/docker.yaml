host:
  socket:
    /version: {ApiVersion: "1.52", MinAPIVersion: "1.44"}
    /v1.44/info: {LoggingDriver: json-file, DefaultRuntime: runc, MemoryLimit: true, SwapLimit: true, CgroupVersion: "2"}
    /v1.44/images/app:latest/json:
      Id: sha256:aa
      Config: {Env: [PATH=/bin], Cmd: [serve], Labels: {from: image}, ExposedPorts: {80/tcp: {}}, Healthcheck: {Test: [CMD, ok]}}
    /v1.44/images/app:2/json: {Id: "sha256:bb", Config: {Env: [PATH=/bin], Cmd: [serve], Labels: {from: image}}}
    /v1.44/networks/bridge: {Name: bridge, Id: b1, Driver: bridge}
    /v1.44/networks/back:
      Name: back
      Id: b2
      Driver: bridge
      Scope: local
      Options: {com.docker.network.enable_ipv4: "true"}
      IPAM: {Driver: default, Config: [{Subnet: 172.18.0.0/16, Gateway: 172.18.0.1}]}
    /v1.44/containers/json*: []
    /v1.44/containers/web/json: &web
      Id: db0123456789abcdef
      Name: /web
      Image: sha256:aa
      State: {Status: running, Running: true}
      Config:
        Hostname: db0123456789
        Env: [PATH=/bin]
        Cmd: [serve]
        Labels: {from: image}
        ExposedPorts: {80/tcp: {}}
        Healthcheck: {Test: [CMD, ok]}
        MacAddress: 02:42:ac:11:00:02
      HostConfig:
        NetworkMode: bridge
        RestartPolicy: {Name: "no", MaximumRetryCount: 0}
        LogConfig: {Type: json-file, Config: {max-size: 1m}}
        Ulimits: [{Name: nofile, Soft: 1, Hard: 2}]
        Runtime: runc
        IpcMode: private
        ShmSize: 67108864
        MaskedPaths: [/proc/kcore]
      NetworkSettings: {Networks: {bridge: {NetworkID: b1, MacAddress: 02:42:ac:11:00:02, IPAddress: 172.17.0.2}}}
    /v1.44/containers/db/json: *web

cases:
  - title: what the Engine and the image fill in is no difference
    state: docker_container.running
    arguments: {name: web, image: app, detach: true, restart: false, privileged: false, skip_translate: None, mem_swappiness: 10, binds: null}
    steps: []

  - title: another image replaces the container
    state: docker_container.running
    arguments: {name: web, image: "app:2"}
    steps: [replace web]
    comment: Image

  - title: a variable's value is hidden
    state: docker_container.running
    arguments: {name: web, image: app, env: "PATH=/opt, A=b"}
    steps: [replace web]
    changes: {container: {Config: {Env: {A: {old: null, new: "**********"}, PATH: {old: "**********", new: "**********"}}}}}

  - title: an error does not quote a variable
    state: docker_container.running
    arguments: {name: web, image: app, env: [A=b, hunter2]}
    error: "`environment` needs the form `key=value` in its item 2"

  - title: an entry point turns off the image's command
    state: docker_container.running
    arguments: {name: web, image: app, entrypoint: "sh -c 'a #b'"}
    steps: [replace web]
    changes: {container: {Config: {Cmd: {old: [serve], new: null}, Entrypoint: {old: null, new: [sh, -c, "a #b"]}}}}

  - title: the forms of port bindings
    state: docker_container.running
    arguments: {name: web, image: app, publish: ["8080:80", 80, "[::1]:1-2:3-4/UDP", 5, {6: [127.0.0.1, 7]}, {8/udp: [9, 10]}]}
    steps: [replace web]
    changes:
      container:
        HostConfig:
          PortBindings:
            80/tcp: {old: null, new: [":80", ":8080"]}
            3/udp: {old: null, new: ["::1:1"]}
            4/udp: {old: null, new: ["::1:2"]}
            5/tcp: {old: null, new: [":"]}
            6/tcp: {old: null, new: ["127.0.0.1:7"]}
            8/udp: {old: null, new: [":10", ":9"]}

  - title: the forms of other settings
    state: docker_container.running
    arguments:
      name: web
      image: app
      binds: {/a: {bind: /b, ro: true}, /c: /d}
      memory: 1.5k
      ulimits: nofile=3
      links: [{db: sql}]
      devices: /dev/snd
      device_read_bps: /dev/sda:1mb
      restart: on-failure:2
      healthcheck: {Interval: 5}
      stop_timeout: 0
    steps: [replace web]
    changes:
      container:
        Config: {Healthcheck: {Interval: {old: null, new: 5}}, StopTimeout: {old: null, new: 0}}
        HostConfig:
          Binds: {old: null, new: ["/a:/b:ro", "/c:/d"]}
          Memory: {old: null, new: 1536}
          Ulimits: {nofile: {old: "1:2", new: "3:3"}}
          Links: {old: null, new: ["db:sql"]}
          Devices: {old: null, new: [{PathOnHost: /dev/snd, PathInContainer: /dev/snd, CgroupPermissions: rwm}]}
          BlkioDeviceReadBps: {old: null, new: [{Path: /dev/sda, Rate: 1048576}]}
          RestartPolicy: {old: null, new: {Name: on-failure, MaximumRetryCount: 2}}

  - title: ranges of ports must be equally long
    state: docker_container.running
    arguments: {name: web, image: app, port_bindings: "1-3:4-5"}
    error: differ in length

  - title: an argument under two names is refused
    state: docker_container.running
    arguments: {name: web, image: app, cmd: a, command: b}
    error: "`cmd` is another name for `command`"

  - title: or its main name wins
    state: docker_container.running
    arguments: {name: web, image: app, cmd: other, command: serve, ignore_collisions: true}
    steps: []

  - title: other networks do not replace the container
    state: docker_container.running
    arguments: {name: web, image: app, networks: back}
    steps: [connect to back, disconnect from bridge]

  - title: a missing network is named
    state: docker_container.running
    arguments: {name: web, image: app, networks: [absent]}
    error: the Docker network absent does not exist

  - title: a missing image is pulled before anything is decided
    state: docker_container.running
    arguments: {name: web, image: "app:3"}
    steps: ["pull app:3"]

  - title: a name is not taken for the start of another container's id
    state: docker_container.absent
    arguments: {name: db, force: true}
    steps: []

  - title: a name cannot reach another path of the API
    state: docker_container.absent
    arguments: {name: ../volumes/data}
    error: must start with a letter

  - title: a replacement that never started gives way to the old container
    state: docker_container.running
    host:
      socket:
        /v1.44/containers/api/json: {Id: n, Name: /api, State: {Status: created}}
        /v1.44/containers/api.brine-old/json: {Id: o, Name: /api.brine-old, State: {Status: exited}}
    arguments: {name: api, image: app}
    steps: [remove api, rename api.brine-old to api, replace api]

  - title: a replacement that did start stays
    state: docker_container.running
    host: {socket: {/v1.44/containers/web.brine-old/json: {Id: o, Name: /web.brine-old, State: {Status: exited}}}}
    arguments: {name: web, image: app}
    steps: [remove web.brine-old]

  - title: a container that Salt made without a log is kept
    state: docker_container.running
    host:
      socket:
        /v1.44/containers/web/json:
          Id: a
          Name: /web
          Image: sha256:bb
          State: {Running: true}
          Config: {Env: [PATH=/bin], Cmd: [serve], Labels: {from: image}}
          HostConfig: {Runtime: runc, LogConfig: {Type: none, Config: {max-size: 1m}}}
          NetworkSettings: {Networks: {bridge: {}}}
    arguments: {name: web, image: "app:2", log_opt: max-size=1m}
    steps: []

  - title: so is one that Salt made without its MAC address
    state: docker_container.running
    arguments: {name: web, image: app, mac_address: "02:42:ac:11:00:99"}
    steps: []

  - title: a remote Engine is refused rather than taken for the local one
    state: docker_volume.absent
    pillar: {docker.url: "tcp://127.0.0.1:2375"}
    arguments: {name: data}
    error: only through a unix:// socket

  - title: a subnet that Docker chose is no difference
    state: docker_network.present
    arguments: {name: back}
    steps: []

  - title: another subnet replaces the network
    state: docker_network.present
    arguments: {name: back, ipam_pools: [{subnet: 10.0.0.0/24, ip_range: 10.0.0.0/25}]}
    steps: [replace back]
    comment: a difference in IPAM

  - title: Docker's own network keeps its containers
    state: docker_network.absent
    arguments: {name: bridge}
    error: is Docker's own

  - title: an image is pulled again for `watch`, with one tag
    state: docker_image.present
    reacts: true
    arguments: {name: app}
    steps: ["pull app:latest"]

  - title: building from states is left to Salt
    state: docker_image.present
    arguments: {name: app, tag: 1, sls: web}
    error: does not support the argument `sls`

  - title: the Engine cleans the working folder
    state: docker_container.running
    host:
      socket:
        /v1.44/containers/web/json:
          Id: a
          Name: /web
          Image: sha256:bb
          State: {Running: true}
          Config: {Env: [PATH=/bin], Cmd: [serve], Labels: {from: image}, WorkingDir: /bin}
          HostConfig: {Runtime: runc, LogConfig: {Type: json-file}}
          NetworkSettings: {Networks: {bridge: {}}}
    arguments: {name: web, image: "app:2", working_dir: /usr/..//bin/./}
    steps: []

  - title: a mapping is no value for a variable
    state: docker_container.running
    arguments: {name: web, image: app, env: {A: {b: c}}}
    error: has a mapping as the value of A
