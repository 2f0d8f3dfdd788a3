//go:build !unix

package limit

import "math"

func descriptorLimit() int { return math.MaxInt32 }
