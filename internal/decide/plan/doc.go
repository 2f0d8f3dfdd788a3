// Package plan decides what a cluster needs next, and says why the rest waits. Package execute
// does it.
//
// Make reads no clock, store or network, so equal inputs give equal plans. It is level-triggered:
// all that it remembers is in the journalled operations, and it takes no reply from a machine as
// proof. A plan can be stale on arrival, so each disruptive step names the machines to read again
// before it starts. Forecast runs the same function against machines that do as they are told.
//
// Each kind of operation is a row of the action table, and goes through that row's named phases;
// action.go explains both.
//
// A method that is named like a question changes neither the cluster nor a member, and gives no wait.
// At most it asks for what could change its answer: another plan when a time has come, or a new
// reading. One that is named like an order (admit, await, require) may do all of that, and reports
// whether the caller may go on.
package plan
