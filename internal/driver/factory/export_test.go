package factory

// AgeCatalogue makes every cached list due for reading again.
func (f *Factory) AgeCatalogue() {
	for path, kept := range f.cache.lists {
		kept.read = kept.read.Add(-2 * catalogueLife)
		f.cache.lists[path] = kept
	}
}
