"""`Runtime.aio`: every operation as a coroutine."""

from phase_memory.pipeline.threads import awaitable
from phase_memory.runtime.runtime import Runtime


class AsyncRuntime:
    """A runtime's operations on worker threads, with the caller's context variables."""

    def __init__(self, blocking: Runtime) -> None:
        self.blocking = blocking

    plan_activation = awaitable(Runtime.plan_activation)
    compile_package = awaitable(Runtime.compile_package)
    present_graph = awaitable(Runtime.present_graph)
    redact = awaitable(Runtime.redact)
    redact_job = awaitable(Runtime.redact_job)
    scan = awaitable(Runtime.scan)
    diff_policy = awaitable(Runtime.diff_policy)
    import_graph = awaitable(Runtime.import_graph)
    export_graph = awaitable(Runtime.export_graph)
    list_graphs = awaitable(Runtime.list_graphs)
    list_nodes = awaitable(Runtime.list_nodes)
    read_node = awaitable(Runtime.read_node)
    explain_node = awaitable(Runtime.explain_node)
    read_events = awaitable(Runtime.read_events)
    trace_node = awaitable(Runtime.trace_node)
    audit_report = awaitable(Runtime.audit_report)
    import_profile = awaitable(Runtime.import_profile)
    plan_profile = awaitable(Runtime.plan_profile)
    plan_lifecycle = awaitable(Runtime.plan_lifecycle)
    apply_lifecycle = awaitable(Runtime.apply_lifecycle)
    stabilize = awaitable(Runtime.stabilize)
    compact = awaitable(Runtime.compact)
    refresh = awaitable(Runtime.refresh)
    archive = awaitable(Runtime.archive)
    request_delete = awaitable(Runtime.request_delete)
    label = awaitable(Runtime.label)
    undo = awaitable(Runtime.undo)
    export_subject = awaitable(Runtime.export_subject)
    erase_subject = awaitable(Runtime.erase_subject)
    erasure_certificate = awaitable(Runtime.erasure_certificate)
    list_reviews = awaitable(Runtime.list_reviews)
    count_reviews = awaitable(Runtime.count_reviews)
    show_review = awaitable(Runtime.show_review)
    record_review = awaitable(Runtime.record_review)
    diagnose_store = awaitable(Runtime.diagnose_store)
    accept_store = awaitable(Runtime.accept_store)
