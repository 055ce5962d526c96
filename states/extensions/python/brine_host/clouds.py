"""The cloud driver for Apache Libcloud. It has the functions that docs/cloud.md asks of any driver."""

import hashlib
import inspect
import json
import random
import re
import time
from typing import Any, Callable, Dict, List, Optional, Tuple
from urllib.parse import urlsplit

Data = Dict[str, Any]

TAG = "brine"
TIMEOUT_SECONDS = 120
PAUSES_SECONDS = (0.2, 0.4, 0.8, 1.6)
LISTING_ATTEMPTS = 10
# Where each driver takes a machine's tags, and where it gives them back.
TAG_ARGUMENTS = ("ex_metadata", "ex_labels")
TAG_FIELDS = ("tags", "metadata", "labels")
USER_DATA_ARGUMENTS = ("ex_userdata", "ex_user_data", "ex_customdata")
# Libcloud calls a stopped or a broken machine of some other providers `terminated`.
TRUE_TO_TERMINATED = ("ec2", "openstack", "rackspace")
THROTTLED = ("RequestLimitExceeded", "Throttling", "rateLimitExceeded")
ACCOUNT_CHOOSERS = (
    "ex_force_auth_url",
    "ex_force_service_region",
    "ex_tenant_domain_id",
    "ex_tenant_name",
    "host",
    "project",
    "region",
)
OPENSTACK_ARGUMENTS = {
    "availability_zone": "ex_availability_zone",
    "block_device_mapping_v2": "ex_blockdevicemappings",
    "config_drive": "ex_config_drive",
    "disk_config": "ex_disk_config",
    "scheduler_hints": "ex_os_scheduler_hints",
}
OPENSTACK_AUTH = {
    "auth_url",
    "username",
    "password",
    "user_domain_name",
    "project_name",
    "project_domain_id",
    "application_credential_id",
    "application_credential_secret",
}


class Refused(Exception):
    """The settings are wrong, so nothing was sent."""


def _openstack_connection(settings: Data) -> Data:
    auth = dict(settings.get("auth") or {})
    if str(auth.get("project_domain_name", "default")).lower() == "default" or "project_domain_id" in auth:
        auth.pop("project_domain_name", None)
    unknown = sorted(set(auth) - OPENSTACK_AUTH)
    if unknown:
        raise Refused(
            f"Libcloud cannot use `{unknown[0]}` in `auth`\nhint: it takes {', '.join(sorted(OPENSTACK_AUTH))}"
        )
    if "auth_url" not in auth:
        raise Refused("the driver `openstack` needs `auth_url` in `auth`")
    is_application = "application_credential_id" in auth
    url = auth["auth_url"].rstrip("/")
    return {
        "key": auth.get("application_credential_id" if is_application else "username"),
        "secret": auth.get("application_credential_secret" if is_application else "password"),
        "api_version": "2.1",
        "ex_force_auth_url": url[: -len("/v3")] if url.endswith("/v3") else url,
        "ex_force_auth_version": "3.x_appcred" if is_application else "3.x_password",
        "ex_domain_name": auth.get("user_domain_name", "Default"),
        "ex_tenant_name": auth.get("project_name"),
        "ex_tenant_domain_id": auth.get("project_domain_id", "default"),
        "ex_force_service_region": settings.get("region_name"),
    }


def _connection(settings: Data) -> Tuple[str, Data]:
    """Libcloud's name for the provider, and the arguments of its driver."""
    if settings["driver"] == "openstack":
        return "openstack", dict(_openstack_connection(settings), **settings.get("connection", {}))
    if "libcloud" not in settings:
        raise Refused("the driver `libcloud` needs the setting `libcloud`, which names one of its providers")
    pairs = (("id", "key"), ("key", "secret"), ("location", "region"))
    arguments = {theirs: settings[ours] for ours, theirs in pairs if ours in settings}
    if "endpoint" in settings:
        url = urlsplit(settings["endpoint"] if "://" in settings["endpoint"] else "https://" + settings["endpoint"])
        arguments.update(host=url.hostname, port=url.port, secure=url.scheme == "https")
    return settings["libcloud"], dict(arguments, **settings.get("connection", {}))


class Cloud:
    def __init__(self, settings: Data) -> None:
        try:
            from libcloud.compute.providers import get_driver  # type: ignore[import-not-found, unused-ignore]
        except ImportError:
            raise Refused("Apache Libcloud is not installed\nhint: install python3-libcloud on the master") from None
        self.provider, arguments = _connection(settings)
        try:
            self.driver = get_driver(self.provider)(**arguments)
        except (AttributeError, TypeError, ValueError) as error:
            raise Refused(f"Libcloud cannot use the provider `{self.provider}`: {error}") from None
        self.settings = settings
        self.parameters = inspect.signature(self.driver.create_node).parameters
        # Libcloud has no common way to ask for the account, so it is known by whatever chooses it.
        is_project_named = arguments.get("ex_tenant_name") and arguments.get("ex_force_auth_version") != "3.x_appcred"
        chosen = [arguments.get(name) for name in ACCOUNT_CHOOSERS + (() if is_project_named else ("key",))]
        self.account_id = hashlib.sha256(json.dumps(chosen).encode()).hexdigest()[:12]
        self.has_asked_for_change = False
        self.has_changed_something = False
        self._watch_requests()

    def _watch_requests(self) -> None:
        connection = self.driver.connection
        send = connection.request
        connection.timeout = TIMEOUT_SECONDS

        def send_patiently(*args: Any, **kwargs: Any) -> Any:
            # One call makes several requests. If it began again after each throttled one, it might never end.
            for pause in PAUSES_SECONDS:
                try:
                    return send(*args, **kwargs)
                except Exception as error:
                    if not _is_throttled(error):
                        raise
                time.sleep(random.uniform(pause / 2, pause))
            return send(*args, **kwargs)

        def request(*args: Any, **kwargs: Any) -> Any:
            response = send_patiently(*args, **kwargs)
            # Some providers make a machine by a GET, so any request may have been the one.
            self.has_changed_something |= self.has_asked_for_change
            return response

        connection.request = request

    def _taken(self, names: Tuple[str, ...]) -> Optional[str]:
        return next((name for name in names if name in self.parameters), None)

    def _nodes(self) -> Any:
        # OpenStack asks for a page by the last machine of the page before, which may have been destroyed since.
        for _ in range(LISTING_ATTEMPTS - 1):
            try:
                return self.driver.list_nodes()
            except Exception as error:
                if _status(error) != 400 or "marker" not in str(error):
                    raise
        return self.driver.list_nodes()

    def _unlisted(self, id: str) -> Any:
        return self.driver.ex_get_node_details(id) if self.provider in ("openstack", "rackspace") else None

    def _described(self, node: Any) -> Data:
        tags: Data = next((node.extra[field] for field in TAG_FIELDS if isinstance(node.extra.get(field), dict)), {})
        state = getattr(node.state, "value", node.state)
        if node.extra.get("status") == "shutting-down":
            state = "terminated"
        elif state == "terminated" and self.provider not in TRUE_TO_TERMINATED:
            state = "stopped"
        return {
            "id": str(node.id),
            "name": node.name,
            "state": state,
            "tag": tags.get(TAG),
            "account": self.account_id,
            "image": node.extra.get("image_id") or node.extra.get("imageId"),
            "size": node.extra.get("instance_type") or node.extra.get("flavorId"),
            "private_ips": node.private_ips,
            "public_ips": node.public_ips,
        }

    def _found(self, things: List[Any], wanted: Any, noun: str) -> Any:
        found = [thing for thing in things if str(wanted) == str(thing.id)]
        found = found or [thing for thing in things if wanted == thing.name]
        if len(found) != 1:
            raise Refused(f"the provider has {'more than one' if found else 'no'} {noun} `{wanted}`")
        return found[0]

    def _arguments(self) -> Data:
        from libcloud.compute.base import NodeImage, NodeSize  # type: ignore[import-not-found, unused-ignore]

        settings, driver = self.settings, self.driver
        if self.provider == "ec2":
            # EC2 has too many images to list.
            size = NodeSize(settings["size"], settings["size"], 0, 0, 0, 0, driver)
            arguments = {"image": NodeImage(settings["image"], None, driver), "size": size}
        else:
            arguments = {"size": self._found(driver.list_sizes(), settings.get("size") or settings["flavor"], "size")}
            if settings.get("image"):
                arguments["image"] = self._found(driver.list_images(), settings["image"], "image")
        if self.provider == "openstack":
            networks = [name for nic in _listed(settings.get("nics")) for name in nic.values()]
            networks += _listed(settings.get("network"))
            groups = _listed(settings.get("security_groups"))
            arguments["networks"] = [self._found(driver.ex_list_networks(), name, "network") for name in networks]
            arguments["ex_security_groups"] = [type("Group", (), {"name": name}) for name in groups]
            arguments["ex_keyname"] = settings.get("key_name", settings.get("ssh_key_name"))
            arguments.update(
                {theirs: settings[ours] for ours, theirs in OPENSTACK_ARGUMENTS.items() if ours in settings}
            )
        elif "zone" in settings:
            arguments["location"] = self._found(driver.list_locations(), settings["zone"], "location")
        return dict(arguments, **settings.get("create_arguments", {}))

    def features(self) -> Data:
        return {"idempotent": "ex_clienttoken" in self.parameters}

    def account(self) -> str:
        return self.account_id

    def list(self) -> List[Data]:
        return [self._described(node) for node in self._nodes()]

    def look_up(self, id: str) -> Optional[Data]:
        node = self._unlisted(id)
        return self._described(node) if node else None

    def create(self, name: str, request: str, tag: str, user_data: Any, **_: Any) -> Data:
        arguments = self._arguments()
        tags, data = self._taken(TAG_ARGUMENTS), self._taken(USER_DATA_ARGUMENTS)
        if tags:
            own = self.settings.get("meta" if self.provider == "openstack" else "tag", {})
            arguments[tags] = {**own, **arguments.get(tags, {}), TAG: tag}
        if data:
            arguments[data] = user_data or None
        elif user_data:
            raise Refused(f"Libcloud gives no user data to the machines of `{self.provider}`, so none could join")
        if "ex_start_vm" in self.parameters:
            arguments.setdefault("ex_start_vm", True)
        if "ex_clienttoken" in self.parameters:
            arguments["ex_clienttoken"] = request
        try:
            inspect.signature(self.driver.create_node).bind(name=name, **arguments)
        except TypeError as error:
            raise Refused(f"Libcloud's `create_node` for `{self.provider}` cannot be called: {error}") from None
        self.has_asked_for_change = True
        return self._described(self.driver.create_node(name=name, **arguments))

    def act(self, action: str, id: str) -> None:
        node = next((node for node in self._nodes() if str(node.id) == id), None) or self._unlisted(id)
        if node is None:
            raise Refused(f"the provider does not list {id}")
        self.has_asked_for_change = True
        if getattr(self.driver, f"{action}_node")(node) is False:
            raise Refused(f"the provider did not {action} {id}")

    def catalog(self, kind: str) -> Data:
        return {thing.name or thing.id: {"id": thing.id} for thing in getattr(self.driver, f"list_{kind}")()}


def _listed(value: Any) -> List[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _status(error: Exception) -> int:
    code = getattr(error, "code", None) or getattr(error, "http_code", None)
    return code if isinstance(code, int) else 0


def _is_throttled(error: Exception) -> bool:
    return _status(error) == 429 or any(word in str(error) for word in THROTTLED)


def _fault(error: Exception, function: str, cloud: Optional[Cloud]) -> str:
    if cloud and cloud.has_changed_something:
        return "unknown"
    if _is_throttled(error):
        return "throttled"
    if function == "create" and not (cloud and cloud.has_asked_for_change):
        return "refused"
    if "IdempotentParameterMismatch" in str(error):
        return "unknown"
    is_final = isinstance(error, (Refused, NotImplementedError)) or type(error).__name__ == "InvalidCredsError"
    return "refused" if is_final or (400 <= _status(error) < 500 and _status(error) != 408) else "unknown"


def call(function: str, arguments: Data) -> Any:
    cloud = None
    try:
        cloud = Cloud(arguments.pop("settings"))
        method: Callable[..., Any] = getattr(cloud, function)
        return method(**arguments)
    except Exception as error:
        # An address's query can hold the credentials and the user data.
        without_query = re.sub(r"\?\S+=\S*", "", str(error))
        message = str(error) if isinstance(error, Refused) else f"{without_query} ({type(error).__name__})"
        return {_fault(error, function, cloud): message}
