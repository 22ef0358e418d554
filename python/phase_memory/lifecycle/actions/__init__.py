"""The way of every change to stored memory.

`requests` and `given` turn a call into `proposals`, which say what an action would do. `ledger`
and `approval` say whether it may, and `diffs` shows it to a reviewer. `applying` and `erasure`
do it.
"""
