"""What a worker does with a stretch: feed, train and merge its replicas."""
