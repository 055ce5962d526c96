"""Empty. External pillars still import it, as older releases of Salt kept the matchers here."""
