"""From steps to streams of team rows, and from streams to batches. An independent agent is a team of one."""
