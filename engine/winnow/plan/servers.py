"""Which of a command's models are served, and the key, quotas and prices that each server gets."""

import logging
import os
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from winnow.config.job import Job
from winnow.config.models import CRITIC, SAMPLER, Role
from winnow.config.remote import RemoteConfig, check_url, server_address
from winnow.errors import InputError
from winnow.sampling.custom import can_find, is_custom

log = logging.getLogger(__name__)

Place = Literal["local", "server", "class"]

NO_KEY = "none"  # as the value of --api-key-env
GENERAL_KEYS = OPENAI_KEY, AZURE_KEY = "OPENAI_API_KEY", "AZURE_OPENAI_API_KEY"

_OF_A_SERVER = ("rpm", "tpm", "input_price", "output_price")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def place_of(job: Job, role: Role) -> Place:
    if servers_of(job, role):
        return "server"
    spec = job.spec(role)
    return "class" if spec.engine.backend == "auto" and is_custom(spec.model) else "local"


def has_local_model(job: Job) -> bool:
    return any(place_of(job, role) == "local" for role in job.roles)


def servers_of(job: Job, role: Role) -> tuple[str, ...]:
    """The URLs at which this role's model is served. This is the one rule for that question."""
    spec = job.spec(role)
    model, backend, own = spec.model, spec.engine.backend, spec.remote.base_url
    if backend == "openai":
        if not (urls := own or job.remote.base_url or _from_environment()):
            raise InputError(
                f"name the server with {role.flag('base_url')} "
                "(OpenAI's is https://api.openai.com/v1)"
            )
        return urls
    if backend != "auto" or (is_custom(model) and can_find(model)):
        return ()  # `llama3:latest` only looks like a class
    if own or role is CRITIC:
        return own or ()
    beside_sampler = role is not SAMPLER and SAMPLER in job.roles
    if plain := job.remote.base_url or (beside_sampler and servers_of(job, SAMPLER)):
        is_other_folder = model != job.engine.model and Path(model).is_dir()
        return () if is_other_folder else plain
    return () if "/" in model or Path(model).exists() else _from_environment()


def with_servers(job: Job) -> Job:
    """The job with each served model's address, key, quotas, prices and limits written out.

    A model on another server than the plain flags name inherits no key, quota or price from them.
    Doing this again, also to a part of the result, changes nothing.
    """
    served = {role: urls for role in job.roles if (urls := servers_of(job, role))}
    named = [_addresses(urls) for urls in (*served.values(), job.remote.base_url or ())]
    all_named = frozenset[str]().union(*named)
    only_one = all_named in named  # replicas of one model count as one server
    plain = _addresses(job.remote.base_url or _from_environment())
    values: dict[str, Any] = {}
    for role, urls in served.items():
        own = job.spec(role).remote
        shares = _addresses(urls) <= plain if plain else only_one
        sources = [own, job.remote] if shares else [own]
        found = {name: _first(sources, name) for name in _OF_A_SERVER}
        found |= {
            name: _first([own, job.remote], name) for name in ("max_cost", "max_total_tokens")
        }
        _check_prices(own, found)
        keyed = next((one for one in sources if one.api_key or one.api_key_env), None)
        found |= _own_key(keyed) if keyed else _general_key(role, urls, all_named, only_one)
        if found["api_key"] and not (own.api_key and own.api_key_env):
            _warn_if_unencrypted(urls)
        values |= {role.name_of(name): value for name, value in found.items()}
        values[role.name_of("base_url")] = urls
    return job.updated(**values)


def _from_environment() -> tuple[str, ...]:
    if not (url := os.environ.get("OPENAI_BASE_URL")):
        return ()
    check_url(url)
    return (url,)


def _addresses(urls: tuple[str, ...]) -> frozenset[str]:
    """With their paths, since a gateway may pass each path on to another provider."""
    return frozenset(map(server_address, urls))


def _first(sources: list[RemoteConfig], name: str) -> Any:
    return next((value for one in sources if (value := getattr(one, name)) is not None), None)


def _check_prices(own: RemoteConfig, found: dict[str, Any]) -> None:
    prices = f"{own.flag('input_price')} and {own.flag('output_price')}"
    if (found["input_price"] is None) != (found["output_price"] is None):
        raise InputError(f"give both {prices}, or neither")
    if found["max_cost"] is not None and found["input_price"] is None:
        limit = SAMPLER.flag("max_cost") if own.max_cost is None else own.flag("max_cost")
        raise InputError(f"{limit} needs {prices}")


def _own_key(config: RemoteConfig) -> dict[str, str | None]:
    variable = config.api_key_env or NO_KEY
    key = config.api_key or (None if variable == NO_KEY else os.environ.get(variable))
    if not key and variable not in (NO_KEY, *GENERAL_KEYS):
        # The name is not quoted: a user may have put the key itself there.
        raise InputError(f"the variable that {config.flag('api_key_env')} names is not set")
    return {"api_key": key, "api_key_env": variable}


def _general_key(
    role: Role, urls: tuple[str, ...], all_named: frozenset[str], only_one: bool
) -> dict[str, str | None]:
    """A general variable goes to the only server named, or among several to its own provider."""
    azure_hosts = {_host(url) for url in all_named if _is_under(url, "azure.com")}
    if only_one:
        is_azure = all(_is_under(url, "azure.com") or "api-version=" in url for url in urls)
    else:
        is_azure = len(azure_hosts) == 1 and all(_is_under(url, "azure.com") for url in urls)
    if is_azure and os.environ.get(AZURE_KEY):
        return {"api_key": os.environ[AZURE_KEY], "api_key_env": AZURE_KEY}
    if only_one or all(_is_under(url, "api.openai.com") for url in urls):
        return {"api_key": os.environ.get(OPENAI_KEY), "api_key_env": OPENAI_KEY}
    if os.environ.get(OPENAI_KEY):
        log.info(
            "several servers are named, so no key is sent to the %s's server; to send one, give %s",
            *(role.name, role.flag("api_key_env")),
        )
    return {"api_key": None, "api_key_env": NO_KEY}


def _host(url: str) -> str:
    return str(urlsplit(url).hostname)


def _is_under(url: str, domain: str) -> bool:
    return urlsplit(url).scheme == "https" and f".{_host(url)}".endswith(f".{domain}")


def _warn_if_unencrypted(urls: tuple[str, ...]) -> None:
    for url in urls:
        if urlsplit(url).scheme == "http" and _host(url) not in _LOOPBACK:
            log.warning("the API key goes to %s over plain HTTP, unencrypted", _host(url))
