//go:build !unix

package conns

import "math"

func descriptorLimit() int { return math.MaxInt32 }
