package terraform

import (
	"fmt"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"

	"github.com/roostmetal/roost/client"
	"github.com/roostmetal/roost/client/resource"
)

const takeOverHint = "take_over = true in the provider block"

// fail adds an error, if there is one, and reports whether there was.
func fail(diagnostics *diag.Diagnostics, summary string, err error) bool {
	if err != nil {
		diagnostics.AddError(summary, errorText(err))
	}
	return err != nil
}

// errorText gives Terraform's own way out for what another manages.
func errorText(err error) string {
	if _, managed := client.ManagedBy(err); !managed {
		return err.Error()
	}
	return strings.Join(each(client.Problems(err), func(problem client.Problem) string {
		if problem.Manager != "" {
			return errForeign(problem.Resource, problem.Manager).Error()
		}
		return problem.String()
	}), "\n")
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
