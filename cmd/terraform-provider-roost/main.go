// Command terraform-provider-roost is the provider roostmetal/roost, for Terraform and OpenTofu.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"

	"github.com/roostmetal/roost/internal/app/terraform"
)

func main() {
	err := providerserver.Serve(context.Background(), terraform.New, providerserver.ServeOpts{Address: "registry.terraform.io/roostmetal/roost"})
	if err != nil {
		fmt.Fprintln(os.Stderr, "terraform-provider-roost:", err)
		os.Exit(1)
	}
}
