// Package limit bounds what one client of the API can take from the others.
//
// A connection that has proved nothing may send little, and a caller who has may call only so
// often. Each refusal comes at once, and no client waits for another.
package limit
