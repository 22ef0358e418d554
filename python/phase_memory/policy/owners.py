"""Records that have no tenant, but a key such as `owner` that may name one.

Sharing such a record could give one customer's memory to all. So a call that names a tenant gets
it only once the config's `[fields]` says whether that key is the tenant.
"""

import json

from phase_memory.formats.layout import Layout
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import NodeClass, Record


def settle(node_class: NodeClass, layout: Layout) -> NodeClass:
    """The class as `[fields]` has it. The owners that are left are in doubt."""
    for key, name in node_class.owners:
        if key in layout.tenant_keys:
            return node_class._replace(tenant=name, owners=())
    owners = tuple(each for each in node_class.owners if each[0] not in layout.not_tenant)
    return node_class._replace(owners=owners)


def verify(node_class: NodeClass, layout: Layout, record: Record | None = None) -> None:
    """Raise if an owner is in doubt. With the record, the error has the key's whole path."""
    keys = [key for key, _ in settle(node_class, layout).owners]
    if not keys:
        return
    stated = layout.find(record or {}).get(keys[0])
    path = stated[0][0] if stated else keys[0]
    others = [*layout.not_tenant, *keys]
    raise InvalidInput(
        "may name an owner, but the record has no tenant; under [fields] in the config, "
        f'add tenant = "{path}" if that is its tenant, '
        f"or not_tenant = {json.dumps(others if others[1:] else others[0])} if it is shared",
        field=path,
    )
