"""What we keep in a store: graphs, their history, the review ledger and the journal."""
