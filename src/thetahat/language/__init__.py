"""From the model text and a table to a `Model` and its `Data`.

    syntax          the grammar: text -> nodes
    statements      the kinds of statement, and the checks that need no table
    binding         which names are columns, given the headers
    loading         those columns as rows (`new_rows` does the same for predictions)
    expressions     nodes -> graphs: operators, functions and summaries of a response
    factor_reader   `~` statements -> factors
    reading         every statement -> calls of the builder
    builder         factors and bounds -> parameters with their ranges; it knows no text
    model           the frozen result
    prepare         all of these in turn, and then `validation` of the rows

A new function goes in a table of `expressions`. A new kind of statement gets a rule in `syntax`, a place in
`Statements` and `Binding`, and a step in `reading.read_parts`.
"""
