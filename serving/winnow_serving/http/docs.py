"""The OpenAPI description as one plain page. FastAPI's own pages load scripts from a CDN."""

from html import escape
from typing import Any

_HEAD = (
    '<!doctype html><meta charset="utf-8"><title>winnow endpoint</title><style>'
    "body{font:16px/1.5 system-ui;max-width:56rem;margin:2rem auto;padding:0 1rem}"
    "td{padding:.1rem 1rem .1rem 0;vertical-align:top}h2{margin:2rem 0 0}</style>"
)


def docs_page(openapi: dict[str, Any]) -> str:
    parts = ['<h1>winnow endpoint</h1><p>For programs: <a href="openapi.json">openapi.json</a>']
    for path, methods in openapi["paths"].items():
        for method, about in methods.items():
            parts.append(f"<h2>{method.upper()} {escape(path)}</h2>")
            parts.append(f"<p>{escape(about.get('description', ''))}")
            bodies = {"Request": about.get("requestBody", {}), "Reply": about["responses"]["200"]}
            for title, body in bodies.items():
                if schema := body.get("content", {}).get("application/json", {}).get("schema"):
                    parts.append(f"<p>{title}: {_kind(schema)}")
    for name, schema in openapi["components"]["schemas"].items():
        parts.append(f'<h2 id="{escape(name)}">{escape(name)}</h2><table>')
        for field, about in schema.get("properties", {}).items():
            needed = "required" if field in schema.get("required", ()) else ""
            cells = (escape(field), _kind(about), needed, escape(about.get("description", "")))
            parts.append("<tr><td>" + "<td>".join(cells))
        parts.append("</table>")
    return _HEAD + "\n".join(parts)


def _kind(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        name = escape(schema["$ref"].rpartition("/")[2])
        return f'<a href="#{name}">{name}</a>'
    if "anyOf" in schema:
        return " or ".join(map(_kind, schema["anyOf"]))
    if "items" in schema:
        return f"list of {_kind(schema['items'])}"
    return escape(" | ".join(map(str, schema.get("enum", ()))) or schema.get("type", ""))
