// Package fleet is Roost's plain vocabulary: what people want (intent), what Roost has decided
// (decisions), and what it has seen (observations). It does no I/O.
//
// Values are shared between goroutines and never changed in place: copy, change the copy, and
// store it. The JSON names of stored types are part of the store's format.
package fleet
