"""Which result was made from which, so that none is built on one that has since been replaced."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from hgw._data.records import find_record


def lineage(adata: AnnData, source: str | None, *content: Any) -> dict[str, Any]:
    """Return the part of a record that identifies a result by its `content` and names its `source`."""
    made_from = fingerprint_of(adata, source)
    fingerprint = made_from or 0
    for part in content:
        data = np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode()
        fingerprint = zlib.crc32(data, fingerprint)
    return {"fingerprint": fingerprint, "source": source, "source_fingerprint": made_from}


def is_outdated(adata: AnnData, key: str) -> bool:
    """Say whether anything that the result `key` was made from has been computed again, differently."""
    links = _links(adata, key)
    current = fingerprint_of(adata, links.get("source"))
    if current is None:
        return False
    return current != links.get("source_fingerprint") or is_outdated(adata, links["source"])


def find_source(adata: AnnData, key: str, having: str) -> str | None:
    """Return the name of the nearest record, from `key` back through its sources, with the field `having`."""
    if having in (find_record(adata, key) or {}):
        return key
    source = _links(adata, key).get("source")
    return None if source is None else find_source(adata, source, having)


def _links(adata: AnnData, key: str | None) -> Mapping[str, Any]:
    return {} if key is None else (find_record(adata, key) or {}).get("lineage", {})


def fingerprint_of(adata: AnnData, key: str | None) -> int | None:
    """Return what identifies the result `key`, if there is one."""
    fingerprint = _links(adata, key).get("fingerprint")
    return None if fingerprint is None else int(fingerprint)
