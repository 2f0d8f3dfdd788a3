package fleet

import "errors"

// Blocker is the kind of thing that holds up a drain.
type Blocker string

// The blockers.
const (
	// BlockerAPI is a Kubernetes API that does not answer, or not properly.
	BlockerAPI Blocker = "api"
	// BlockerBudget is a PodDisruptionBudget that allows no eviction now.
	BlockerBudget Blocker = "budget"
	// BlockerRefusal is any other refusal, such as that of an admission policy.
	BlockerRefusal Blocker = "refusal"
	// BlockerShutdown is an evicted pod that is still within its grace period.
	BlockerShutdown Blocker = "shutdown"
	// BlockerKubelet is an evicted pod that its kubelet should have ended by now.
	BlockerKubelet Blocker = "kubelet"
	// BlockerFinalizer is a pod that has ended, and that a finalizer keeps.
	BlockerFinalizer Blocker = "finalizer"
)

// DrainError says why a drain has not ended.
type DrainError struct {
	Blocker Blocker
	Err     error
}

func (e *DrainError) Error() string { return e.Err.Error() }
func (e *DrainError) Unwrap() error { return e.Err }

// BlockerOf returns "" for an error that is not a drain's.
func BlockerOf(err error) Blocker {
	if blocked, ok := errors.AsType[*DrainError](err); ok {
		return blocked.Blocker
	}
	return ""
}
