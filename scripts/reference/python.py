"""python.md: the signature and docstring of every public name."""

from collections.abc import Iterator
from typing import Any

import griffe

from scripts.reference.markdown import WIDTH, code, entry, link, links, page
from scripts.reference.source import constructor, definition, doc, find

_MODULES = ("", ".results", ".policy", ".ports", ".testing", ".guard", ".audit", ".digest")
_Kind = griffe.ParameterKind


def render() -> str:
    return page("Python API", _blocks())


def _blocks() -> Iterator[str]:
    integrations = find("phase_memory.integrations").modules
    modules = [find(f"phase_memory{name}") for name in _MODULES]
    modules += [integrations[name] for name in sorted(integrations) if _is_public(name)]
    modules.append(find("phase_memory.server"))
    described: dict[str, str] = {}
    for module in modules:
        members = {name: definition(module[name]) for name in _public_names(module)}
        headings = {name: _heading(module, name) for name in members}
        yield from (f"## {module.path}", doc(module))
        yield links(described.get(members[name].path, headings[name]) for name in members)
        for name, member in members.items():
            if member.path not in described:
                described[member.path] = headings[name]
                yield f"### {headings[name]}"
                yield from _describe(member, headings[name].strip("`"))


def _is_public(integration: str) -> bool:
    """The other modules of that package are helpers that the integrations share."""
    return integration == "spark" or bool(find(f"phase_memory.integrations.{integration}").exports)


def _public_names(module: griffe.Module) -> list[str]:
    if module.exports:
        return [*map(str, module.exports)]
    own = [each for each in module.members.values() if not each.is_alias]
    return [each.name for each in own if not each.is_attribute and not each.is_private]


def _heading(module: griffe.Module, name: str) -> str:
    """Names are qualified, because `Page` and `Memory`, for example, are in several modules."""
    return f"`{name}`" if module.path == "phase_memory" else f"`{module.name}.{name}`"


def _describe(member: Any, title: str) -> Iterator[str]:
    if member.is_class:
        yield from _describe_class(member, title)
    else:
        yield code("python", _signature(member) if member.is_function else _assignment(member))
        yield doc(member)


def _describe_class(found: griffe.Class, title: str) -> Iterator[str]:
    members = [
        definition(member)
        for name, member in found.all_members.items()
        if not name.startswith(("_", "test_"))  # a contract's tests are inherited, not called
    ]
    start = constructor(found)
    methods = [each for each in members if each.is_function and not _is_fixture(each)]
    fields = [each for each in members if each.is_attribute and _is_declared(each)]

    outline = [_assignment(each) for each in fields]
    outline += [_signature(start, indent=4)] if start and start.lineno else []
    bases = f"({', '.join(map(str, found.bases))})" if found.bases else ""
    yield code("python", "\n    ".join([f"class {found.name}{bases}:", *(outline or ["..."])]))
    yield from (doc(found), doc(start) if start else "")
    yield "\n".join(entry(each.name, [], doc(each)) for each in fields if doc(each))
    for method in methods:
        yield f"#### `{title}.{method.name}`"
        yield from (code("python", _signature(method)), doc(method))


def _is_fixture(method: griffe.Function) -> bool:
    return any("fixture" in str(each.value) for each in method.decorators)


def _is_declared(field: griffe.Attribute) -> bool:
    """What a constructor merely assigns is left out, unless it has a docstring or a type."""
    return bool(doc(field) or field.annotation) or not _is_set_by_constructor(field)


def _is_set_by_constructor(field: griffe.Attribute) -> bool:
    return field.source.startswith("self.")


def _assignment(field: griffe.Attribute) -> str:
    text = f"{field.name}: {field.annotation}" if field.annotation else field.name
    if field.value is None or _is_set_by_constructor(field):
        return text
    whole = f"{text} = {field.value}"
    return whole if len(whole) <= WIDTH else f"{text} = ..."


def _signature(function: griffe.Function, indent: int = 0) -> str:
    margin = "\n" + " " * indent
    marks = sorted(function.labels & {"classmethod", "staticmethod", "contextmanager"})
    decorators = "".join(f"@{mark}{margin}" for mark in marks)
    start = f"{'async ' if 'async' in function.labels else ''}def {function.name}("
    end = f") -> {function.returns}" if function.returns else ")"
    parameters = [*_parameters(function)]
    line = start + ", ".join(parameters) + end
    if indent + len(line) > WIDTH:
        line = margin.join([start, *(f"    {each}," for each in parameters), end])
    return decorators + line


def _parameters(function: griffe.Function) -> Iterator[str]:
    stars = {_Kind.var_positional: "*", _Kind.var_keyword: "**"}
    previous = None
    for each in function.parameters:
        if each.kind is _Kind.keyword_only and previous not in (each.kind, _Kind.var_positional):
            yield "*"
        text = stars.get(each.kind, "") + each.name
        text += f": {each.annotation}" if each.annotation else ""
        has_default = each.default is not None and each.kind not in stars
        yield f"{text} = {each.default}" if has_default else text
        previous = each.kind


def link_to(name: str) -> str:
    """For the other pages."""
    return link(f"`{name}`", "python.md")
