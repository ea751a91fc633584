"""Starting from earlier policies: by copying their weights, or else their play."""
