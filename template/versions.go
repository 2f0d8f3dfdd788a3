package template

import "github.com/roostmetal/roost/internal/model/version"

// DefaultKubernetes returns a Kubernetes release that suits a Talos release, for a program that
// writes a template. It fails for a Talos that Roost does not manage.
func DefaultKubernetes(talos string) (string, error) {
	release, err := version.Parse(talos)
	if err != nil {
		return "", err
	}
	if err := version.CheckTalos(release); err != nil {
		return "", err
	}
	return version.DefaultKubernetes(release).String(), nil
}
