package nodeconfig

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// The Talos 1.x minors that can be simulated.
const (
	OldestMinor = 9
	NewestMinor = 14
)

var versionPattern = regexp.MustCompile(`^v?1\.(0|[1-9]\d{0,2})\.(0|[1-9]\d{0,3})(-[0-9A-Za-z.-]+)?$`)

// Version is a Talos release tag such as "v1.12.6".
type Version string

// ParseVersion accepts any release of Talos 1.9 to 1.14, with or without the leading "v".
func ParseVersion(text string) (Version, error) {
	v := Version("v" + strings.TrimPrefix(text, "v"))
	if minor := v.Minor(); minor < OldestMinor || minor > NewestMinor {
		return "", fmt.Errorf("cannot simulate Talos %q: give a release of 1.%d to 1.%d, such as v1.12.6", text, OldestMinor, NewestMinor)
	}
	return v, nil
}

// Minor returns 12 for v1.12.6, and 0 for a malformed tag.
func (v Version) Minor() int {
	match := versionPattern.FindStringSubmatch(string(v))
	if match == nil {
		return 0
	}
	minor, _ := strconv.Atoi(match[1])
	return minor
}

// CheckUpgradeFrom is the check that the installer of v makes of the running Talos.
// A first installation is not subject to it.
func (v Version) CheckUpgradeFrom(running Version) error {
	switch {
	case running.Minor() < v.Minor()-2:
		return fmt.Errorf("from %s there is no upgrade as far as Talos %s", running, v)
	case running.Minor() > v.Minor()+1:
		return fmt.Errorf("from %s there is no downgrade as far as Talos %s", running, v)
	}
	return nil
}

// newestKubernetes is the last of the six Kubernetes minors that v supports.
func (v Version) newestKubernetes() int { return v.Minor() + 23 }

var kubernetesTagPattern = regexp.MustCompile(`^v?1\.(\d+)\.\d+`)

func (v Version) checkKubernetesImage(image string) error {
	tag := ImageTag(image)
	match := kubernetesTagPattern.FindStringSubmatch(tag)
	if match == nil {
		return fmt.Errorf("the image %q has no Kubernetes version as its tag", image)
	}
	switch minor, _ := strconv.Atoi(match[1]); {
	case minor < v.newestKubernetes()-5:
		return fmt.Errorf("this Kubernetes, %s, is too old for Talos %s", tag, v)
	case minor > v.newestKubernetes():
		return fmt.Errorf("this Kubernetes, %s, is too new for Talos %s", tag, v)
	}
	return nil
}

// ImageTag returns the tag of an image reference, or "" if it has none.
func ImageTag(image string) string {
	image, _, _ = strings.Cut(image, "@")
	_, tag, _ := strings.Cut(image[strings.LastIndexByte(image, '/')+1:], ":")
	return tag
}
