// Package config makes Talos machine configurations: secrets, generation, patches and diffs.
//
// It does no I/O. Render is a pure function: equal inputs give equal bytes, in every release
// that knows the input's renderer version. Patches merge as they do in talosctl, apart from the
// differences listed in docs/patches.md, and no patch can change a field that identifies the
// cluster or keeps the machine's link.
//
// Whatever is wrong with a patch is reported as yamlfile.Problems, with the patch's name and
// line. Problems name keys and never quote values, which may be secret.
package config
