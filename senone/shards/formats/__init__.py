"""One small reader for each kind of file that holds features, audio or labels."""
