"""`corpus collect`: deals jobs into shards, records each shard on one GPU, and measures its kernels."""
