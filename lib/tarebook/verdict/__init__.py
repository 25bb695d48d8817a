"""Whether a result shows skill: the tares, the statistics and the label."""
