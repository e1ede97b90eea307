"""Learning itself: maths, networks, learners, replay and environments."""
