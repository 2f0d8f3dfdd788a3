package store

import "github.com/roostmetal/roost/internal/model/fleet"

// FormPosts are by ID.
var FormPosts = jsonTable[fleet.FormPost]("form-posts", nil)
