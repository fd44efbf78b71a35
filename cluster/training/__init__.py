"""One rank's training: the loop, the learner that strategies see, the ZeRO engine, and their saved state."""
