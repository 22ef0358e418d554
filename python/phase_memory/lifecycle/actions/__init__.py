"""The way of every change to stored memory.

`requests` and `given` turn a call into `proposals`, which say what an action would do, and `diffs`
shows that to a reviewer. `applying` asks `approval` and the `ledger` whether it may go ahead.
`effects` and `erasure` then do it.
"""
