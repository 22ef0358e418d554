"""What lies in a store, and how one operation reaches it.

`shelves`, `draft` and `stamps` deal in rows, and `session` holds the caller's scope. `records`
gives a record its stored form, `nodes` finds it and `writing` drafts it. `placeholders` and
`tombstones` guard what is written. `snapshots` keeps a graph's index between recalls.
"""
