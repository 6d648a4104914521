"""These modules hold the data, the tasks and the rival detectors that the scripts share."""
