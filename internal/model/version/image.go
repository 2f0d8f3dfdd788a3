package version

import "strings"

// OfImage returns the release that an image's tag names, without a variant such as -slim. It is
// zero if the tag is not a version.
func OfImage(image string) Version {
	name, _, _ := strings.Cut(image, "@")
	v, err := Parse(name[strings.LastIndexByte(name, ':')+1:])
	if err != nil {
		return Version{}
	}
	v.Pre = ""
	return v
}
