"""What each operation returns in `Envelope.data`."""

from typing import Any, NotRequired, TypedDict

Json = dict[str, Any]


class Totals(TypedDict):
    """The counts that every recall and export reports."""

    allowed: int
    """How many memories passed the read rule."""
    withheld: int
    withheld_by_reason: dict[str, int]
    out_of_scope: int
    """How many belong to other tenants."""
    scrubbed: dict[str, int]
    """How many values were replaced, by kind."""


class Activation(Totals):
    """From `plan_activation`."""

    selected: list[Json]
    """The scrubbed memories, best first. Each keeps its keys, and has an `id` and a `text`."""
    edges: list[Json]
    """The edges between the selected memories."""
    inactive: int
    """How many allowed memories are expired, archived or waiting for their deletion."""
    unmatched: int
    """How many allowed memories have no word of the query."""
    over_budget: int
    """How many allowed memories `max_items` or `max_tokens` left out."""
    tokens: int
    """The tokens in the selected texts."""
    empty_reason: str | None
    """If nothing was selected, this says why, and which option would change that."""


class Package(Activation):
    """From `compile_package`."""

    text: str
    """The selected memories as prompt text, each in its own fence."""
    text_tokens: int
    """The tokens in `text`, including its fences."""


class Export(Totals):
    """From `redact` and the other exports. It has `nodes` and `edges` if no output was given."""

    edges_kept: int
    id: NotRequired[str]
    nodes: NotRequired[list[Json]]
    edges: NotRequired[list[Json]]
    skipped: NotRequired[int]
    """How many bad records `skip_invalid` left out."""
    read_in_python: NotRequired[int]
    """How many lines of a stream took the slow path."""
    slow_path: NotRequired[dict[str, int]]
    """The same lines, by their likely cause. `phase-memory bench FILE` explains the causes."""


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
    """From `explain_node`."""

    node_id: str
    recallable: bool
    remedies: dict[str, str]
    classified: NotRequired[list[Json]]
    """The labels that classifiers give the memory and its sources, each with its classifier's
    number. For a withheld memory, only an actor who may `review.record` gets them.
    """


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
    """From `scan`. It holds no value that the scan found."""

    source: str | None
    all_tenants: bool
    memories: int
    edges: int
    out_of_scope: int
    """How many records of other tenants were passed over."""
    counts: dict[str, int]
    """For each finding, the number of records."""
    credential: dict[str, int]
    """For each kind of credential, the number of values."""
    personal: dict[str, int]
    """For each kind of personal data, the number of values."""
    tenants: list[Json]
    """The `memories`, `credential` and `personal` of each `tenant`, the worst first. Values in
    unreadable records, or outside any record, count only in the totals.
    """
    findings: list[Json]
    """For each `finding` and `kind`, the number of `records`. Up to 100 are `listed`, with their
    `place`, `id`, `tenant` and `detail`, and the rest are counted in `unlisted`.
    """
    failed: list[str]
    """The kinds in `fail_on` that were found, or could not be ruled out."""


class PolicyDiff(TypedDict):
    """From `diff_policy`. Each listed memory has an `id`, a `kind` and `reasons`, but no text."""

    reader: str
    newly_withheld: list[Json]
    newly_exposed: list[Json]
    """Its `reasons` say why each memory is withheld at present."""
    newly_scrubbed: list[Json]
    """Memories that both configs allow. Here and in `no_longer_scrubbed`, the `reasons` are kinds
    of value.
    """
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
