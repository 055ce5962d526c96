# The host has MySQL 8, since the contract runs on MariaDB. MySQL 8.4 made the hashes, from `correct-horse`.
host:
  programs: [mysql]
  commands:
    "mysql * < *SHOW VARIABLES*": "plain\trows\nlower_case_table_names\t0\npartial_revokes\tOFF\nversion\t8.4.2\n"
    "mysql * < *PLUGIN_STATUS*": "plain\trows\ncaching_sha2_password\tAUTHENTICATION\nauth_socket\tAUTHENTICATION\nother\tAUTHENTICATION\n"
    "mysql * < *SELECT plugin*": "plain\trows\ncaching_sha2_password\t2441243030352464433C67603B043928735479727021390F495408623647676333463952676278522F76524151686A7973464D78476132545961506E61525458793047675037\n"
    "mysql * < *SELECT 1 FROM*": "plain\trows\n1\n"
    "mysql * < *SHOW PRIVILEGES*": "plain\trows\nSelect\t\t\nBACKUP_ADMIN\t\t\nGrant option\t\t\nProxy\t\t\nUsage\t\t\n"
    "mysql * < *SHOW GRANTS*": "plain\trows\n"
    "mysql * < *IS_GRANTABLE*": "plain\trows\n"

cases:
  - title: a password is compared with its caching_sha2_password hash
    state: mysql_user.present
    arguments: {name: ann, password: correct-horse}
    steps: []

  - title: another password is set under the account's own plugin
    state: mysql_user.present
    arguments: {name: ann, password: wrong-horse}
    steps: [ALTER USER 'ann'@'localhost' IDENTIFIED WITH 'caching_sha2_password' BY ...]
    changes: {ann: Updated}

  - title: a password is compared with its sha256_password hash
    state: mysql_user.present
    arguments: {name: ann, password: correct-horse}
    host:
      commands:
        "mysql * < *SELECT plugin*": "plain\trows\nsha256_password\t243524650E462C545E0749435B6F56657D55233A36093F2445475539697747684D67504E6C79396F4A4741782E6970326B4C6F592E547332594E3537364341766C6836\n"
    steps: []

  - title: a password is set again if its plugin's hash is unknown
    state: mysql_user.present
    arguments: {name: ann, password: correct-horse, auth_plugin: other}
    host: &other_plugin {commands: {"mysql * < *SELECT plugin*": "plain\trows\nother\t41\n"}}
    steps: [ALTER USER 'ann'@'localhost' IDENTIFIED WITH 'other' BY ...]

  - title: allow_passwordless does not open an account that a directory guards
    state: mysql_user.present
    arguments: {name: ann, allow_passwordless: true}
    host: *other_plugin
    steps: []

  - title: a cleared password does not expire
    state: mysql_user.present
    arguments: {name: ann, allow_passwordless: true}
    steps: [ALTER USER 'ann'@'localhost' IDENTIFIED WITH 'caching_sha2_password' BY '']

  - title: a new account does not get a plugin that is turned off
    state: mysql_user.present
    arguments: {name: bob, host: "%", password: secret}
    host: {commands: {"mysql * < *SELECT plugin*": "plain\trows\n"}}
    steps: [CREATE USER 'bob'@'%' IDENTIFIED WITH 'caching_sha2_password' BY ...]

  - title: the socket's plugin has MySQL's name
    state: mysql_user.present
    arguments: {name: ann, unix_socket: true}
    steps: [ALTER USER 'ann'@'localhost' IDENTIFIED WITH 'auth_socket']

  - title: an empty password does not make an open account
    state: mysql_user.present
    arguments: {name: ann, password: ""}
    error: allow_passwordless

  - title: all privileges on everything are those that the server lists
    state: mysql_grants.present
    arguments: {name: g, grant: all, database: "*.*", user: ann}
    host: {commands: {"mysql * < *IS_GRANTABLE*": "plain\trows\nSELECT\t\tNO\nBACKUP_ADMIN\t\tNO\n"}}
    steps: []

  - title: an underscore is no wildcard, and a percent sign is
    state: mysql_grants.present
    arguments: {name: g, grant: select, database: my_shop%.*, user: ann, grant_option: true}
    steps: ["GRANT SELECT ON `my\\_shop%`.* TO 'ann'@'localhost' WITH GRANT OPTION"]

  - title: with partial_revokes nothing is escaped, and with lower_case_table_names the name is folded
    state: mysql_grants.present
    arguments: {name: g, grant: select, database: My_Shop.*, user: ann}
    host: {commands: {"mysql * < *SHOW VARIABLES*": "plain\trows\nlower_case_table_names\t1\npartial_revokes\tON\n"}}
    steps: ["GRANT SELECT ON `my_shop`.* TO 'ann'@'localhost'"]

  - title: without escape, the database is still only a name
    state: mysql_grants.present
    arguments: {name: g, grant: select, database: "shop.* TO root; --", user: ann, escape: false}
    error: must be `*.*`

  - title: an open list of columns is refused
    state: mysql_grants.present
    arguments: {name: g, grant: "select (a, b", database: shop.orders, user: ann}
    error: must be privileges such as

  - title: a port of its own on this host is reached over TCP, and the password is no argument
    state: mysql_database.absent
    arguments: {name: shop, connection_port: 3307}
    pillar: {mysql.port: 3308, mysql.user: admin, mysql.pass: secret}
    host: {commands: {"mysql --no-defaults * --protocol=TCP --port=3307 --user=admin --skip-column-names": "plain\trows\na\tb\n"}}
    steps: [DROP DATABASE `shop`]

  - title: an answer in another format is not taken for an empty one
    state: mysql_database.absent
    arguments: {name: shop}
    host: {commands: {"mysql *": "<TABLE BORDER=1>"}}
    error: cannot read the answer

  - title: an error does not repeat the statement
    state: mysql_database.absent
    arguments: {name: shop}
    host: {commands: {"mysql *": {status: 1, stderr: "---\nSELECT 'secret'\n---\n\nERROR 1142 (42000) at line 3: denied\n"}}}
    error: "MySQL answered: ERROR 1142"
