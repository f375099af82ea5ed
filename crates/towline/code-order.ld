/*
 * Groups the image's code by who runs it, so that a process has less of the program in memory.
 *
 * Linux maps a program 64 KiB at a time, so one small function that runs brings in all its neighbours. Each line
 * gathers the functions whose symbols match. A line that matches nothing does no harm.
 */
SECTIONS {
  .text.gathered : {
    /* Only errors, installation and the command line need these. */
    *(.text.unlikely.*)
    *(.text.*Debug*fmt* .text.*gimli* .text.*addr2line* .text.*rustc_demangle*)
    *(.text.*annotate_snippets* .text.*clap_complete* .text.*serde_ignored*)
    *(.text.*serde_path_to_error*)
    *(.text.*schemars*)
    *(.text.*similar*)
    *(.text.*serde_saphyr* .text.*granit_parser*)
    *(.text.*regex* .text.*aho_corasick*)
    *(.text.*towline_inspect*)
    *(.text.*towline_hub*admin*)

    /* Only a large collection needs these, and each type of item has its own copy of them. */
    *(.text.*slice*sort*quicksort* .text.*slice*sort*drift* .text.*slice*sort*unstable* .text.*slice*sort*pivot* .text.*slice*sort*sort?_stable*)
    *(.text.*btree*BalancingContext* .text.*btree*node*split* .text.*btree*bulk_push*)

    /* Each of these is needed by only some of the hub, the agent and the operator. */
    *(.text.*towline_operator* .text.*towline_api*karmada*)
    *(.text.*towline_hub*propagation* .text.*towline_schedule*propagation* .text.*croner*)
    *(.text.*towline_hub* .text.*towline_schedule*)
    *(.text.*towline_application*)
    *(.text.*towline_expression*)
    *(.text.*towline_access*server* .text.*rustls*server* .text.*hyper*proto*h1*)
    *(.text.*towline_access*)
    *(.text.*towline_delivery*)
    *(.text.*towline_agent*query* .text.*towline_agent*addon* .text.*towline_kinds*interpreter*)
    *(.text.*towline_agent*)

    /* Only a hub or an agent that has been given a script needs Lua. */
    *(.text.*mlua* .text.*towline_kinds*lua*)
    *liblua5.1.a:*(.text .text.*)
    *libmlua_sys*:*(.text .text.*)

    /* Every process runs these small functions, which would otherwise be scattered over the program. */
    *(.text.*drop_in_place*)
    *(.text.*alloc..* .text.*raw_vec* .text._ZN5alloc*)
    *(.text.*serde_core*)
  }
} INSERT BEFORE .text;
