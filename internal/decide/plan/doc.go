// Package plan decides what a cluster needs next, and says why the rest waits. Package execute
// does it.
//
// Make reads no clock, store or network, so equal inputs give equal plans. It is level-triggered:
// all that it remembers is in the journalled operations, and it takes no reply from a machine as
// proof. A plan can be stale on arrival, so each disruptive step names the machines to read again
// before it starts. Forecast runs the same function against machines that do as they are told.
package plan
