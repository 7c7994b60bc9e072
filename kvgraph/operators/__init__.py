"""GraphX's operators: functions from a graph to another graph, to a result or to a stream."""
