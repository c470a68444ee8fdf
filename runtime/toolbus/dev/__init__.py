"""What a developer uses on a laptop: the demo, a local Kafka, reloading and evaluation."""
