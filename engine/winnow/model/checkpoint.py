"""Finding a checkpoint, and what its files say without loading it. Imports no torch."""

import glob
import json
import math
import pickletools
import re
import zipfile
from hashlib import blake2b
from pathlib import Path
from typing import Any

from winnow.config.models import Precision
from winnow.errors import InputError

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w./-]*)?")
_SMALL_FILES = ["*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken"]
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # each alone, or sharded with an index
_TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "chat_template.jinja",
)
_INCIDENTAL_KEYS = ("_name_or_path", "transformers_version")


def locate(name_or_path: str | Path, *, with_code: bool = False, with_weights: bool = True) -> Path:
    """The model's local folder. A Hugging Face `name[@revision]` is downloaded, if not cached.

    Its Python files are left out, unless `with_code` asks for them.
    """
    name, folder = str(name_or_path), Path(name_or_path).expanduser()
    if not name or not folder.is_dir():
        if folder.is_file() or not _HUB_NAME.fullmatch(name):
            raise InputError(f"model {name!r}: no such folder")
        folder = _fetch(name, with_code, with_weights)
    if with_weights:
        read_config(folder)
        weight_files(folder)
    return folder.absolute()


def model_name(folder: Path) -> str:
    """Without its owner. Hugging Face's cache has it in models--OWNER--NAME/snapshots/COMMIT."""
    if folder.parent.name == "snapshots":
        return folder.parent.parent.name.rpartition("--")[2]
    return folder.name


def read_config(folder: Path) -> dict[str, Any]:
    if not (folder / "config.json").exists() and (folder / "adapter_config.json").exists():
        raise InputError(f"{folder} holds only an adapter: merge it into its base model first")
    return _read_json(folder / "config.json")


def weight_files(folder: Path) -> list[Path]:
    for name in _WEIGHT_FILES:
        if (folder / name).exists():
            return [folder / name]
        if (index := folder / f"{name}.index.json").exists():
            shards = set(_read_json(index).get("weight_map", {}).values())
            if missing := [shard for shard in shards if not (folder / shard).exists()]:
                raise InputError(f"{folder}: the shard {min(missing)} is missing")
            if shards:
                return [folder / shard for shard in sorted(shards)]
    raise InputError(f"{folder}: no weights ({' or '.join(_WEIGHT_FILES)})")


def tensor_names(folder: Path) -> set[str]:
    """The checkpoint's tensors, by their `plain_name`."""
    return {
        plain_name(name)
        for file in weight_files(folder)
        for name in (_header(file) if file.suffix == ".safetensors" else _pickled_names(file))
    }


def plain_name(name: str) -> str:
    """A tensor's name without the prefixes that depend on the class that saved it."""
    return name.removeprefix("pretrained_model.").removeprefix("model.")


def identity(name_or_path: str | Path) -> dict[str, Any]:
    """What a run folder records of a model. The fingerprint does not depend on where it lies."""
    folder = locate(name_or_path)
    config = {k: v for k, v in read_config(folder).items() if k not in _INCIDENTAL_KEYS}
    hashed = blake2b(json.dumps(config, sort_keys=True).encode(), digest_size=8)
    for name in _TOKENIZER_FILES:
        if (folder / name).exists():
            hashed.update((folder / name).read_bytes())
    for file in weight_files(folder):
        with file.open("rb", buffering=0) as stream:
            for offset in _probes(file):
                stream.seek(offset)
                hashed.update(stream.read(1024))
    return {
        "name": str(name_or_path),
        "fingerprint": hashed.hexdigest(),
        "parameters": sum(_parameters(folder)),
    }


def fp8_block_sizes(folder: Path) -> list[list[int]]:
    """The heights and widths of the blocks that share a scale, in a block-FP8 checkpoint."""
    quantised = read_config(folder).get("quantization_config") or {}
    groups = (quantised.get("config_groups") or {}).values()
    sizes = [(group.get("weights") or {}).get("block_structure") for group in groups]
    return [size for size in (quantised.get("weight_block_size"), *sizes) if size]


def weight_bytes(name_or_path: str | Path, precision: Precision) -> int:
    """The memory that the weights take on a GPU."""
    folder = locate(name_or_path)
    if "quantization_config" in read_config(folder):
        return sum(file.stat().st_size for file in weight_files(folder))
    linear, others = _parameters(folder)
    width = 4 if precision.dtype == "float32" else 2
    return linear * (1 if precision.quantization else width) + others * width


def _fetch(name: str, with_code: bool, with_weights: bool) -> Path:
    from huggingface_hub import errors, snapshot_download, try_to_load_from_cache

    repo, _, pinned = name.partition("@")
    revision = pinned or None

    def download(patterns: list[str], ignored: list[str] | None = None) -> Path:
        keywords: dict[str, Any] = {"allow_patterns": patterns, "ignore_patterns": ignored}
        return Path(snapshot_download(repo, revision=revision, **keywords))

    try:
        cached = try_to_load_from_cache(repo, "config.json", revision=revision)
        folder = Path(cached).parent if isinstance(cached, str) else None
        if folder and _is_whole(folder) and not (with_code and _lacks_code(folder)):
            return folder
        folder = download([*_SMALL_FILES, "*.py"] if with_code else _SMALL_FILES, ["*/*"])
        revision = folder.name  # the commit, so that the weights are from the same one
        for weights in _WEIGHT_FILES if with_weights else ():
            index = folder / f"{weights}.index.json"
            shards = _read_json(index).get("weight_map", {}).values() if index.exists() else ()
            if _is_whole(download([glob.escape(one) for one in {weights, *shards}])):
                break
        return folder
    except errors.GatedRepoError:
        raise InputError(
            f"model {repo!r} is gated: accept its terms on its Hugging Face page, and then log in "
            "(hf auth login) or set HF_TOKEN"
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"model {repo!r} has no branch, tag or commit {pinned!r}") from None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"model {repo!r} is not a folder, and Hugging Face has no such model: check the "
            "spelling, or log in if it is private"
        ) from None
    except Exception as error:  # the hub's client raises its own, its HTTP library's and OSError
        cause = next((line for line in str(error).splitlines() if line), type(error).__name__)
        raise InputError(
            f"model {name!r} is not a folder, and cannot be downloaded: {cause}"
        ) from None


def _is_whole(folder: Path) -> bool:
    try:
        weight_files(folder)
    except InputError:
        return False
    vocabularies = (
        "tokenizer.json",
        "tokenizer.model",
        "vocab.json",
        "tekken.json",
        "tiktoken.model",
    )
    return any((folder / name).exists() for name in vocabularies)


def _lacks_code(folder: Path) -> bool:
    configs = (folder / name for name in ("config.json", "tokenizer_config.json"))
    has_code = any(path.exists() and "auto_map" in _read_json(path) for path in configs)
    return has_code and not any(folder.glob("*.py"))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: not JSON: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path}: not a JSON object")
    return values


def _header(file: Path) -> dict[str, tuple[int, int]]:
    """Each tensor of a safetensors file: its number of values, and the offset of its middle."""
    size = file.stat().st_size
    try:
        with file.open("rb") as stream:
            start = 8 + int.from_bytes(stream.read(8), "little")
            entries = json.loads(stream.read(start - 8)) if start <= min(size, 1 << 27) else {}
        entries.pop("__metadata__", None)
        if start + max(entry["data_offsets"][1] for entry in entries.values()) > size:
            raise ValueError
        return {
            name: (math.prod(entry["shape"]), start + sum(entry["data_offsets"]) // 2)
            for name, entry in entries.items()
        }
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{file} is damaged or incomplete: download it again") from None


def _pickled_names(file: Path) -> list[str]:
    """The names in a torch.save file, read from its pickle's opcodes without running them."""
    try:
        with zipfile.ZipFile(file) as archive:
            index = archive.read(next(n for n in archive.namelist() if n.endswith("data.pkl")))
        texts = [text for _, text, _ in pickletools.genops(index) if isinstance(text, str)]
    except (zipfile.BadZipFile, StopIteration, ValueError):
        raise InputError(f"{file} is damaged, or older than torch 1.6") from None
    return [text for text in texts if text.endswith((".weight", ".bias"))]


def _probes(file: Path) -> list[int]:
    """Where to sample a weight file: in every tensor, as tuning may have changed only a few."""
    if file.suffix == ".safetensors":
        return sorted(middle for _, middle in _header(file).values())
    size = file.stat().st_size
    return list(range(0, size, max(1024, size // 1024)))


def _parameters(folder: Path) -> tuple[int, int]:
    """The values in the layers, and the rest: embeddings and heads."""
    files = weight_files(folder)
    if files[0].suffix == ".safetensors":
        counts = {name: count for file in files for name, (count, _) in _header(file).items()}
        layers = sum(count for name, count in counts.items() if "layers." in name)
        return layers, sum(counts.values()) - layers
    config = read_config(folder)  # a pickle's shapes need torch, so go by its size
    width = 2 if config.get("dtype", config.get("torch_dtype")) in ("bfloat16", "float16") else 4
    total = sum(file.stat().st_size for file in files) // width
    embeddings = min(total, 2 * config.get("vocab_size", 0) * config.get("hidden_size", 0))
    return total - embeddings, embeddings
