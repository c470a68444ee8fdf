"""toolbus beside its peers, and by itself at scale."""
