#!/bin/sh
# A tour of the command line, in a temporary workspace. Run it with `make demo`.
set -eu
unset PHASE_MEMORY_CONFIG
workspace=$(mktemp -d)
trap 'rm -rf "$workspace"' EXIT
cp "$(dirname "$0")"/*.jsonl "$workspace"
cd "$workspace"

step() {
    printf '\n# %s\n' "$1"
    shift
    printf '$ %s\n' "$*"
    "$@" 2>&1
}

refused() {
    status=0
    step "$@" || status=$?
    test "$status" -eq 3
}

step "What is in an agent's memory that nobody has labelled? This needs no config." \
    phase-memory scan unlabelled.jsonl
step 'A workspace: its config denies the label "restricted" and keeps an audit log.' \
    phase-memory init
step "Which of a support agent's memories may enter its prompt?" \
    phase-memory activate memories.jsonl --require-label project-local --max-items 4 --actor agent:support
step 'That recall in the audit log: ids, digests and counts, and no memory text.' \
    tail -n 1 audit/events.jsonl
step 'The best two as prompt text.' \
    phase-memory compile memories.jsonl --require-label project-local --max-items 2 --actor agent:support
step 'A copy that is safe to share.' \
    phase-memory redact memories.jsonl -o shared.jsonl
step 'An untouched line, a scrubbed one and a redacted record.' \
    head -n 3 shared.jsonl
step 'The same memories in the store.' \
    phase-memory import memories.jsonl --graph support
step 'The agent asks to forget one. That waits for a review.' \
    phase-memory forget refund --graph support --actor agent:support
action=$(phase-memory review list | awk '$2 == "pending" { print $1 }')
refused 'Without an approval, not even the owner can apply it.' \
    phase-memory lifecycle apply "$action"
step 'What exactly would go?' \
    phase-memory review show "$action"
step 'Approved and applied: the receipt.' \
    phase-memory review approve "$action" --reason 'The customer asked.' --apply
step 'The history keeps who and when, and no text.' \
    phase-memory events --graph support
