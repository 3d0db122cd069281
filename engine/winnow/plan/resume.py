"""What a plan leaves in the manifest, and what a later command takes back from it.

A command takes the settings that decide a sample or a label, unless it gives its own. `--limit`,
spending limits and placement belong to each command, and no key is ever stored.
"""

import json
import logging
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from winnow.config.base import flag, settings_of
from winnow.config.checking import CheckConfig
from winnow.config.data import CandidatesConfig, DataConfig
from winnow.config.files import refuse_unknown
from winnow.config.job import SETTINGS, Job, PromptConfig, StoppingConfig
from winnow.config.models import CRITIC, JUDGE, ROLES, SAMPLER, VERIFIER, Precision, Role
from winnow.config.sampling import Decoding, SearchConfig
from winnow.config.scoring import ScoringConfig
from winnow.config.tools import DECIDE_A_SAMPLE
from winnow.config.verifying import MajorityConfig, VerifierConfig
from winnow.plan.servers import GENERAL_KEYS, place_of
from winnow.sampling.custom import is_custom
from winnow.store import Manifest, Run, is_run
from winnow.store.manifest import StoredPlan
from winnow.urls import plain_name

log = logging.getLogger(__name__)

Command = Literal["run", "score", "judge", "check", "serve"]

_DECIDING = (
    *("model", "chat_template", "chat_template_kwargs", "max_model_len", "kv_cache_dtype"),
    *settings_of(Decoding, Precision),
)
_PRICES = ("input_price", "output_price")
_SERVER = ("base_url", "api_key_env", "backend")
_SCORER_PLACEMENT = ("critic_backend", "critic_tensor_parallel_size", "batch_tokens")
# Beside its model's settings, what decides each role's results.
_ASKED = {
    SAMPLER: (*settings_of(PromptConfig, SearchConfig), *DECIDE_A_SAMPLE),
    VERIFIER: tuple(settings_of(VerifierConfig)),
    CRITIC: (*settings_of(ScoringConfig, but=_SCORER_PLACEMENT), "score_reasoning"),
    JUDGE: ("judge_rubric",),
}
_READING = tuple(settings_of(DataConfig, CandidatesConfig, but=["limit"]))
_RULE = (*settings_of(StoppingConfig, but=["n", "min_score"]), "score_only")
_CHECKER_NAME = re.compile(r"(?:winnow-\d+|(?P<checker>.+)@\w+)(?P<options>(?: \S+)*)")


def source_name(source: object) -> str:
    """The files' names without their folders. Rows that are given in Python have none."""
    if isinstance(source, list) and source and all(isinstance(one, Path) for one in source):
        return " ".join(map(source_name, source))
    return Path(plain_name(source)).name if isinstance(source, str | os.PathLike) else ""


def stored_plan(job: Job, source: str, names: Mapping[Role, str]) -> StoredPlan:
    kept = [*_READING, "n", "min_score", *_RULE, *settings_of(CheckConfig, MajorityConfig)]
    values = dict(job.given)
    for role in job.roles:
        kept += [*_deciding(role), *map(role.name_of, _SERVER)]
        if not job.judging.batch:  # whose prices are not those of ordinary calls
            kept += map(role.name_of, _PRICES)
        if place_of(job, role) == "local":
            for name in job.given.keys() & settings_of(Precision):
                values.setdefault(role.name_of(name), job.given[name])
    makers = {role.name: name for role, name in names.items()}
    return StoredPlan(source=source, settings=_pick(values, kept), names=makers)


def resumed(job: Job, command: Command, out: Path | None, source: str = "") -> Job:
    """The job, with what it does not say filled in from the run at `out`.

    `source` names what the command reads. Its columns are chosen as the last time it was read.
    """
    reset = {name.lstrip("-").replace("-", "_") for name in job.work.reset}
    refuse_unknown(reset, SETTINGS, "--reset: unknown setting")
    if out is None or not is_run(out) or not len((run := Run(out)).view("candidates")):
        return job
    manifest, found = run.manifest, dict[str, Any]()
    if (earlier := manifest.plans.get(command)) and earlier["source"] == source:
        found |= _pick(earlier["settings"], _READING)
    if command != "judge":
        found |= _checking(job, command, manifest, reset)
    if command == "run":
        found |= _stopping(job, manifest)
    for role in ROLES:
        if role.name_of("model") not in reset and (command == "run" or role in job.roles):
            found |= _of_model(job, role, command, manifest)
    if command == "run" and earlier and _same_scale({**found, **job.given}, earlier["settings"]):
        found |= _pick(manifest.job, ["min_score"])
    taken = {name: v for name, v in found.items() if name not in reset and name not in job.given}
    job = job.updated(**taken)
    if told := [name for name in taken if job.given[name] != SETTINGS[name].default]:
        log.info("taken from %s: %s", out, " ".join(_as_flag(n, job.given[n]) for n in told))
    return job


def _same_scale(now: Mapping[str, Any], before: Mapping[str, Any]) -> bool:
    """Whether the same models give the scores, so that a pass mark still means the same."""
    return all(now.get(name) == before.get(name) for name in ("critic", "judge_model"))


def _deciding(role: Role) -> list[str]:
    return [*map(role.name_of, _DECIDING), *_ASKED[role]]


def _pick(values: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: values[name] for name in names if values.get(name) is not None}


def _checking(job: Job, command: Command, manifest: Manifest, reset: set[str]) -> dict[str, Any]:
    """A run has one checker, whichever command chose it, and its name holds its settings."""
    found: dict[str, Any] = {}
    share = manifest.job.get("majority_share")
    if share and job.given.get("majority_reference", "majority_reference" not in reset):
        found |= {"majority_reference": True, "majority_share": share}
    if named := _CHECKER_NAME.fullmatch(manifest.checker or ""):
        found |= _pick(named.groupdict(), ["checker"])
        for name, _, value in (option.partition("=") for option in named["options"].split()):
            found[name] = value or True
            with suppress(ValueError):
                found[name] = json.loads(value)
    if command == "score" and keeps_own_verdicts(job, manifest):
        return _pick(found, settings_of(MajorityConfig))
    return _pick(found, settings_of(CheckConfig, MajorityConfig))


def keeps_own_verdicts(job: Job, manifest: Manifest) -> bool:
    """Whether a user's checker made the run's verdicts, and the job says nothing of checking.

    Scoring such a run leaves them as they are, so it works where that code is missing.
    """
    by_a_function = not (manifest.checker or "winnow-").startswith("winnow-")
    said = job.given.keys() & settings_of(CheckConfig) or "checker" in job.work.reset
    return by_a_function and not said


def _stopping(job: Job, manifest: Manifest) -> dict[str, Any]:
    """A job that gives -n says how many it wants, and so takes no rule from an earlier one."""
    if "n" in job.given:
        return {}
    has_rule = job.given.keys() & set(_RULE)
    return _pick(manifest.job, ["n"] if has_rule else ["n", *_RULE])


def _of_model(job: Job, role: Role, command: Command, manifest: Manifest) -> dict[str, Any]:
    stored = _latest_settings(job, role, command, manifest)
    found = _pick(stored, _deciding(role))
    if role is SAMPLER:  # as the samples were really drawn, which every release has recorded
        found |= _pick({**(manifest.sampling or {}), "model": manifest.model}, _deciding(role))
    for name in job.given.keys() & settings_of(Precision):  # the plain flag holds for every role
        found.pop(role.name_of(name), None)
    servers = job.spec(role).remote.base_url
    # A served run cannot go on with a local model, so naming the model again keeps its server.
    named_again = role is SAMPLER and role in job.roles and job.engine.backend == "auto"
    stays_served = named_again and place_of(job, role) == "local" and "base_url" in stored
    if (role not in job.roles or stays_served) and not servers:
        found |= _pick(stored, map(role.name_of, _SERVER))
        if role is SAMPLER and found.get("backend") != "openai":
            found.pop("backend", None)  # `auto` goes on with the one that last worked
        if found.get(role.name_of("api_key_env")) in GENERAL_KEYS:
            del found[role.name_of("api_key_env")]  # this command may name more servers
        if role is SAMPLER and "base_url" not in found and not _runs_here(manifest):
            found.pop("model", None)  # earlier releases did not record a model's server
    before, plain = stored.get(role.name_of("base_url")), list(job.remote.base_url or ())
    same_server = not servers or list(servers) == before
    has_plain_prices = job.remote.input_price is not None and plain in ([], before)
    if same_server and not has_plain_prices and not job.judging.batch:
        found |= _pick(stored, map(role.name_of, _PRICES))
    return found


def _runs_here(manifest: Manifest) -> bool:
    model = (manifest.sampling or {}).get("model", {})
    return "fingerprint" in model or is_custom(model.get("name", ""))


def _latest_settings(job: Job, role: Role, command: Command, manifest: Manifest) -> dict[str, Any]:
    """Those of the last plan that had the model named, or else the run's own model of this role."""
    own = [manifest.plans[command]] if command in manifest.plans else []
    plans = [*own, *reversed(manifest.plans.values())]
    name = role.name_of("model")
    if name in job.given:
        plans = [plan for plan in plans if plan["settings"].get(name) == job.given[name]]
    elif role in (JUDGE, VERIFIER):
        current = manifest.job.get(role.name)
        plans = [plan for plan in plans if current and plan["names"].get(role.name) == current]
    else:
        plans = own
    return plans[0]["settings"] if plans else {}


def _as_flag(name: str, value: Any) -> str:
    text = " ".join(value) if isinstance(value, tuple) else str(value)
    is_plain = len(text) <= 80 and text.isprintable()
    return flag(name) if value is True or not is_plain else f"{flag(name)} {text}"
