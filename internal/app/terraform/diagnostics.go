package terraform

import (
	"fmt"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"

	"github.com/roostmetal/roost/client/resource"
)

const takeOverHint = "take_over = true in the provider block"

// fail adds an error, if there is one, and reports whether there was.
func fail(diagnostics *diag.Diagnostics, summary string, err error) bool {
	if err != nil {
		diagnostics.AddError(summary, strings.ReplaceAll(err.Error(), "take it over with --force", "take it over with "+takeOverHint))
	}
	return err != nil
}

// failed adds what the framework found, and reports whether there are errors.
func failed(diagnostics *diag.Diagnostics, found diag.Diagnostics) bool {
	diagnostics.Append(found...)
	return diagnostics.HasError()
}

// foreign reports whether another than Terraform is on record.
func foreign(manager resource.Manager) bool { return manager != "" && manager != resource.Terraform }

func errForeign(ref resource.Ref, manager resource.Manager) error {
	return fmt.Errorf("%s is managed by %s; remove it from this configuration, or take it over with %s", ref, manager.Describe(), takeOverHint)
}
