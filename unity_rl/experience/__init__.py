"""From steps to rows of team rows, and from streams to batches. An independent agent is a team of one."""
