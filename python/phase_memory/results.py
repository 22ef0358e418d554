"""What each operation returns in `Envelope.data`. The manual describes the keys."""

from typing import Any, NotRequired, TypedDict

Json = dict[str, Any]


class Totals(TypedDict):
    allowed: int
    withheld: int
    withheld_by_reason: dict[str, int]
    out_of_scope: int
    scrubbed: dict[str, int]


class Activation(Totals):
    selected: list[Json]
    edges: list[Json]
    inactive: int
    unmatched: int
    over_budget: int
    tokens: int
    empty_reason: str | None


class Package(Activation):
    text: str
    text_tokens: int


class Export(Totals):
    """Without an output, it has the records too."""

    edges_kept: int
    id: NotRequired[str]
    nodes: NotRequired[list[Json]]
    edges: NotRequired[list[Json]]
    skipped: NotRequired[int]
    read_in_python: NotRequired[int]
    slow_path: NotRequired[dict[str, int]]


class Presented(TypedDict):
    text: str
    value: Any


class GraphList(TypedDict):
    graphs: list[str]


class NodeList(TypedDict):
    entries: list[Json]
    total: int
    withheld: int


class Trace(TypedDict):
    events: list[Json]
    gaps: list[str]


class AuditReport(TypedDict):
    html: str
    intact: bool


class _NodeStatus(TypedDict):
    allowed: bool
    reasons: list[str]
    scrubbed: dict[str, int]
    revision: NotRequired[int]
    inactive: NotRequired[list[str]]
    origin: NotRequired[Json | None]


class NodeRead(_NodeStatus):
    node: Json


class Explanation(_NodeStatus):
    node_id: str
    recallable: bool
    remedies: dict[str, str]
    classified: NotRequired[list[Json]]


class Events(TypedDict):
    events: list[Json]
    names: NotRequired[dict[str, str]]


class Changed(TypedDict):
    """Of every operation that applies actions, or leaves them pending."""

    actions: list[Json]
    applied: list[str]
    pending: list[str]
    receipts: list[Json]
    created: list[str]
    names: dict[str, str]
    left: NotRequired[list[Json]]
    """After an undo, what asking for it again would find."""
    unsearched: NotRequired[list[str]]
    """Why `left` may lack something."""
    erasure: NotRequired[Json]
    certificate: NotRequired[str | None]
    unreached: NotRequired[list[str]]
    """These three follow the erasure of a person. The last says why a store has failed."""


class Certificate(TypedDict):
    erasure: Json
    certificate: str | None
    """The statement in `erasure`, signed. None if no sink has a signing key."""


class UndoAsked(Changed):
    memories: list[Json]
    requests: list[str]
    prompts: list[Json]
    erased: list[Json]
    covered: list[Json]
    transcripts: int
    gaps: list[str]


class Imported(Changed):
    """One that is `repeated` has only that and `graph_id`."""

    graph_id: str
    added: int
    updated: int
    unchanged: int
    edges_added: int
    scrubbed: dict[str, int]
    skipped: NotRequired[int]
    repeated: NotRequired[bool]


class ProfilePlan(TypedDict):
    profile: Json
    reviewed: list[str]
    unreviewed: list[str]
    missing_adapters: list[dict[str, str]]


class LifecyclePlan(TypedDict):
    actions: list[Json]
    status: dict[str, str]
    withheld: int
    names: dict[str, str]


class ReviewList(TypedDict):
    actions: list[Json]
    status: dict[str, str]
    cases: dict[str, Json]
    names: dict[str, str]
    next: str | None
    signed_only: bool


class ReviewCount(TypedDict):
    open: int
    oldest_requested_at: str | None


class ReviewShown(TypedDict):
    action: Json
    status: str
    requesters: list[str]
    requested_at: str
    reasons: list[str]
    origin: Json | None
    reviews: list[Json]
    changes: list[Json]
    diff: list[str]
    exact: bool
    gaps: list[str]
    signed_only: bool
    names: dict[str, str]


class ReviewRecorded(TypedDict):
    review: Json
    names: dict[str, str]
    actions: list[Json]


class Diagnosis(TypedDict):
    store: str
    graphs: list[str]
    healthy: bool
    checked: int
    findings: int


class Acceptance(TypedDict):
    accepted: bool
    missed: int
    held: list[str]
    deleted: list[str]
    receipts: list[Json]
    erasures: list[Json]
    backends: list[Json]
    unreached: list[str]


class Scan(TypedDict):
    source: str | None
    all_tenants: bool
    memories: int
    edges: int
    out_of_scope: int
    counts: dict[str, int]
    credential: dict[str, int]
    personal: dict[str, int]
    tenants: list[Json]
    findings: list[Json]
    failed: list[str]


class PolicyDiff(TypedDict):
    reader: str
    newly_withheld: list[Json]
    newly_exposed: list[Json]
    newly_scrubbed: list[Json]
    no_longer_scrubbed: list[Json]
    still_allowed: int
    still_withheld: int
    out_of_scope: int
    unnamed: int
    operations_newly_refused: list[str]
    operations_newly_allowed: list[str]


class SubjectExport(TypedDict):
    """Without an output, it has the `records` too."""

    tenant: str
    exported_at: str
    stores: list[str]
    counts: dict[str, int]
    complete: bool
    unreached: list[dict[str, str]]
    mentions: list[Json]
    records: NotRequired[list[Json]]
