// Compiles only if cuda/cufile_api.hpp agrees with NVIDIA's header.

#include <cstddef>
#include <type_traits>

#include <cufile.h>

#include "cuda/cufile_api.hpp"

namespace kvactor::cuda::cufile {
namespace {

template <class Ours, class Theirs>
constexpr bool is_passed_alike =
    sizeof(Ours) == sizeof(Theirs) && alignof(Ours) == alignof(Theirs) &&
    std::is_trivially_copyable_v<Ours>&& std::is_standard_layout_v<Ours>;

static_assert(success == CU_FILE_SUCCESS);
static_assert(driver_already_open == CU_FILE_DRIVER_ALREADY_OPEN);
static_assert(descriptor_is_fd == CU_FILE_HANDLE_TYPE_OPAQUE_FD);

static_assert(is_passed_alike<Error, CUfileError_t>);
static_assert(offsetof(Error, code) == offsetof(CUfileError_t, err));
static_assert(sizeof(Error::code) == sizeof(CUfileError_t::err));
static_assert(offsetof(Error, cuda_code) == offsetof(CUfileError_t, cu_err));
static_assert(sizeof(Error::cuda_code) == sizeof(CUfileError_t::cu_err));

static_assert(is_passed_alike<Description, CUfileDescr_t>);
static_assert(offsetof(Description, type) == offsetof(CUfileDescr_t, type));
static_assert(sizeof(Description::type) == sizeof(CUfileDescr_t::type));
static_assert(offsetof(Description, file.fd) == offsetof(CUfileDescr_t, handle.fd));
static_assert(std::is_same_v<decltype(Description().file.fd), decltype(CUfileDescr_t().handle.fd)>);
static_assert(offsetof(Description, file_system) == offsetof(CUfileDescr_t, fs_ops));

static_assert(std::is_same_v<Handle, CUfileHandle_t>);

/// NVIDIA's type, with the two structures above replaced by ours.
template <class Theirs>
struct Translated {
  using type = Theirs;
};
template <>
struct Translated<CUfileError_t> {
  using type = Error;
};
template <>
struct Translated<CUfileDescr_t*> {
  using type = Description*;
};
template <class Return, class... Arguments>
struct Translated<Return(Arguments...)> {
  using type = typename Translated<Return>::type (*)(typename Translated<Arguments>::type...);
};

template <class Ours, class Theirs>
constexpr bool is_called_alike = std::is_same_v<Ours, typename Translated<Theirs>::type>;

static_assert(is_called_alike<decltype(Api::driver_open), decltype(cuFileDriverOpen)>);
static_assert(is_called_alike<decltype(Api::handle_register), decltype(cuFileHandleRegister)>);
static_assert(is_called_alike<decltype(Api::handle_deregister), decltype(cuFileHandleDeregister)>);
static_assert(is_called_alike<decltype(Api::buffer_register), decltype(cuFileBufRegister)>);
static_assert(is_called_alike<decltype(Api::buffer_deregister), decltype(cuFileBufDeregister)>);
static_assert(is_called_alike<decltype(Api::read), decltype(cuFileRead)>);

// A new version of a call comes as a macro that gives it another symbol.
#if defined(cuFileDriverOpen) || defined(cuFileHandleRegister) || defined(cuFileRead) || \
    defined(cuFileHandleDeregister) || defined(cuFileBufRegister) || defined(cuFileBufDeregister)
#error "cufile.h renames a call that cuda/cufile.cpp looks up"
#endif

}  // namespace
}  // namespace kvactor::cuda::cufile
