"""What a PostgreSQL URL asks for, together with its service file and the PG* variables. This imports no driver.

No message here quotes a value, since a password that was not escaped can turn up in any part of a URL.
"""

import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

from .postgres_parameters import ALIASES, CHOICES, KNOWN, NUMBERS, VARIABLES, beyond_asyncpg

_AUTHORITY = re.compile(r"[^/?]*")
_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:\[\]]*))(?::(?P<port>[0-9]*))?")
_SERVICE_LINE = re.compile(r"(\w+)\s*[=:]\s*(.*)")
_ESCAPE = "A password's special characters must be percent-encoded."


class Host(NamedTuple):
    name: str  # or a socket's folder; empty for the driver's default
    address: str  # libpq's `hostaddr`, or empty
    port: int


@dataclass(frozen=True, slots=True, repr=False)
class PostgresURL:
    hosts: list[Host]
    parameters: dict[str, str]  # by libpq's names
    settings: dict[str, str]  # for the server, such as `search_path`
    needs_libpq: bool
    ambiguous: bool  # a piece of the password may have been read as something else, which an error would then quote


def parse_url(url: str) -> PostgresURL:
    """Raises ValueError with the cause, if the URL is malformed or cannot be honoured."""
    try:
        return _parse(url)
    except ValueError as error:
        raise ValueError(f"The store's PostgreSQL URL (NONSTICK_STORE) cannot be used: {error}") from None


def _parse(url: str) -> PostgresURL:
    scheme, _, rest = url.partition("://")
    credentials, location = _split_credentials(rest)
    address, _, query = location.partition("?")
    authority, _, database = address.partition("/")
    user, _, password = credentials.partition(":")

    given = {"user": unquote(user), "password": unquote(password), "dbname": unquote(database)}
    given |= _host_parameters(authority)
    queried = _query_parameters(query)
    settings = {name: value for name, value in queried.items() if name not in KNOWN}
    ambiguous = "@" in location and ":" in rest.partition("@")[0]
    ambiguous |= bool(settings and queried.keys() & {"password", "sslpassword", "oauth_client_secret"})
    if settings and "+" in scheme:
        name = "one of its parameters" if ambiguous else min(settings)
        raise ValueError(f"{name} is not a connection parameter. Give a server setting as options=-c%20name=value.")

    parameters = _filled(given) | _filled({name: queried[name] for name in queried.keys() & KNOWN})
    parameters = _with_defaults(parameters)
    if "\0" in "".join([*parameters.values(), *settings, *settings.values()]):
        raise ValueError("it has a NUL character (%00), which would end a value early. Remove it.")
    _check(parameters)
    demands = beyond_asyncpg(parameters)
    if demands and find_spec("psycopg") is None:
        raise ValueError(
            f"only libpq can honour {', '.join(demands)}, as given in the URL, its service or a PG* variable. "
            "Install it with: pip install 'nonstick[libpq]'"
        )
    hosts = _hosts(parameters.pop("host", ""), parameters.pop("hostaddr", ""), parameters.pop("port", ""))
    return PostgresURL(hosts, parameters, settings, bool(demands), ambiguous)


def _split_credentials(rest: str) -> tuple[str, str]:
    """What comes before the hosts' "@", and what comes after it."""
    authority = _AUTHORITY.findall(rest)[0]
    if "@" in authority:
        at = authority.rindex("@")
        return rest[:at], rest[at + 1 :]
    if "@" in rest and not all(map(_HOST.fullmatch, authority.split(","))):
        # SQLAlchemy takes a password with a bare "/" or "?".
        credentials, _, location = rest.partition("@")
        return credentials, location
    return "", rest


def _host_parameters(authority: str) -> dict[str, str]:
    names, ports = [], []
    for host in authority.split(","):
        if not (match := _HOST.fullmatch(host)):
            raise ValueError(f"a host or its port is malformed. {_ESCAPE}")
        names.append(unquote(match["ipv6"] or match["name"]))
        ports.append(match["port"] or "")
    if not any(ports):
        return {"host": ",".join(names)}
    return {"host": ",".join(names), "port": ",".join(ports)}


def _query_parameters(query: str) -> dict[str, str]:
    parameters: dict[str, str] = {}
    modes = []
    for pair in filter(None, query.split("&")):
        name, equals, value = map(unquote_plus, pair.partition("="))
        if not equals:
            raise ValueError(f'a parameter has no "=". {_ESCAPE}')
        if name in ALIASES:
            name, values = ALIASES[name]
            value = values.get(value.lower(), value)
        if name == "host" and name in parameters:  # SQLAlchemy's way to give several
            value = f"{parameters[name]},{value}"
        if name == "sslmode":
            modes.append(value.replace("_", "-"))
        parameters[name] = value
    _check_not_weakened(modes)
    return parameters


def _check_not_weakened(modes: list[str]) -> None:
    """The last one counts, so `sslmode=verify-full&ssl=true` would check no certificate."""
    weakest_first = CHOICES["sslmode"]
    ranks = [weakest_first.index(mode) for mode in modes if mode in weakest_first]
    if ranks and ranks[-1] < max(ranks):
        raise ValueError("a later ssl, requiressl or sslmode would weaken an earlier one. Give only sslmode, once.")


def _filled(parameters: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in parameters.items() if value}


def _with_defaults(given: dict[str, str]) -> dict[str, str]:
    """In libpq's order: the URL, then its service, then the environment."""
    defaults = _filled({name: os.environ.get(variable, "") for name, variable in VARIABLES.items()})
    if os.environ.get("PGREQUIRESSL", "").startswith("1"):
        defaults.setdefault("sslmode", "require")
    if service := (defaults | given).get("service"):
        defaults |= _service(service)
    parameters = defaults | given
    if parameters.get("sslrootcert") == "system":
        parameters.setdefault("sslmode", "verify-full")
    if "sslmode" in parameters:
        parameters["sslmode"] = parameters["sslmode"].replace("_", "-")  # asyncpg takes verify_full
    return parameters


def _service(name: str) -> dict[str, str]:
    paths = [os.environ.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf")]
    if folder := os.environ.get("APPDATA"):
        paths.append(str(Path(folder, "postgresql", ".pg_service.conf")))
    if folder := os.environ.get("PGSYSCONFDIR"):
        paths.append(str(Path(folder, "pg_service.conf")))
    for path in paths:
        if (parameters := _read_service(path, name)) is not None:
            if "database" in parameters:
                parameters.setdefault("dbname", parameters.pop("database"))
            if unknown := parameters.keys() - KNOWN:
                raise ValueError(f"{min(unknown)} in {path} is not a connection parameter.")
            return _filled(parameters)
    raise ValueError(f"its service (or PGSERVICE) is not in {' or '.join(paths)}. Name its file in PGSERVICEFILE.")


def _read_service(path: str, name: str) -> dict[str, str] | None:
    """As libpq reads it, which configparser does not: the first section and value count, and indents mean nothing."""
    try:
        lines = [line.strip() for line in Path(path).read_text("utf-8").split("\n")]
    except OSError:
        return None
    except UnicodeError:
        raise ValueError(f"the service file {path} is not UTF-8 text.") from None
    start = next((number for number, line in enumerate(lines, 1) if line.startswith(f"[{name}]")), None)
    if start is None:
        return None
    parameters: dict[str, str] = {}
    for number, line in enumerate(lines[start:], start + 1):
        if line.startswith("["):
            break
        if found := _SERVICE_LINE.fullmatch(line):
            parameters.setdefault(found[1].lower(), found[2])
        elif line and not line.startswith(("#", ";")):
            raise ValueError(f"line {number} of the service file {path} is malformed. Write name=value.")
    return parameters


def _check(parameters: dict[str, str]) -> None:
    for name, value in parameters.items():
        if name in CHOICES and value not in CHOICES[name]:
            raise ValueError(f"{name} must be one of {', '.join(CHOICES[name])}.")
        if name in NUMBERS and not re.fullmatch(r" *[-+]?[0-9]{1,9} *", value):
            raise ValueError(f"{name} must be a whole number.")
    if parameters.get("replication", "0").lower() not in ("0", "false", "off", "no"):
        raise ValueError("a replication connection cannot run the store's statements. Leave out replication.")
    if parameters.get("sslrootcert") == "system" and parameters["sslmode"] != "verify-full":
        raise ValueError("sslrootcert=system needs sslmode=verify-full, since anybody can get a public certificate.")


def _hosts(names: str, addresses: str, ports: str) -> list[Host]:
    count = max(names.count(","), addresses.count(",")) + 1
    columns = [names.split(","), addresses.split(","), ports.split(",")]
    if not names:
        columns[0] *= count
    if not addresses:
        columns[1] *= count
    if "," not in ports:
        columns[2] *= count
    if any(len(column) != count for column in columns):
        raise ValueError("its lists of host, hostaddr and port differ in length.")
    return [_host(*each) for each in zip(*columns, strict=True)]


def _host(name: str, address: str, port: str) -> Host:
    # SQLAlchemy and asyncpg take host=name:port.
    if not name.startswith(("/", "@")) and (match := _HOST.fullmatch(name)):
        name, port = match["ipv6"] or match["name"], match["port"] or port
    port = port.strip() or os.environ.get("PGPORT", "").partition(",")[0] or "5432"
    if not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 2**16:
        raise ValueError(f"a port must be a number from 1 to 65535. {_ESCAPE}")
    return Host(name, address, int(port))
