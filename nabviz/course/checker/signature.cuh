// This file is appended to a student's source. It compiles only if NABVIZ_KERNEL takes
// NABVIZ_PARAMETERS, ignoring const and volatile. The names are long so that they cannot clash
// with the student's macros.
template <class nabviz_t> struct nabviz_bare { using nabviz_type = nabviz_t; };
template <class nabviz_t> struct nabviz_bare<const nabviz_t*> : nabviz_bare<nabviz_t*> {};
template <class nabviz_t> struct nabviz_bare<volatile nabviz_t*> : nabviz_bare<nabviz_t*> {};
template <class nabviz_t> struct nabviz_bare<const volatile nabviz_t*> : nabviz_bare<nabviz_t*> {};
template <class... nabviz_t> struct nabviz_bare<void(nabviz_t...)> {
    using nabviz_type = void(typename nabviz_bare<nabviz_t>::nabviz_type...);
};

template <class, class> constexpr bool nabviz_same = false;
template <class nabviz_t> constexpr bool nabviz_same<nabviz_t, nabviz_t> = true;

static_assert(nabviz_same<nabviz_bare<decltype(NABVIZ_KERNEL)>::nabviz_type,
                          nabviz_bare<void(NABVIZ_PARAMETERS)>::nabviz_type>);
