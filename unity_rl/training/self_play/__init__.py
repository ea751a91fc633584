"""Teams take turns to learn against past policies."""
