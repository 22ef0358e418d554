"""What lies in a store, and how one operation reaches it.

`shelves` and `draft` read and write rows, `session` holds the caller's scope, `records` and
`nodes` shape and find nodes, and `snapshots` keeps a graph's index between recalls.
"""
