// Package intent owns the resources that people write: the rules for changing them, how a
// removal cascades, and what they mean for one cluster.
//
// Each resource type has one row in the registry in kinds.go, which the guard, the API and this
// package read.
//
// An edit is checked as a whole, against the state that it would leave, and is stored whole or
// not at all. A cluster, set or node that holds machines is only marked for removal; it goes
// when package execute has released them.
package intent
