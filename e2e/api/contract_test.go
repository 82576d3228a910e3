package api_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/gorillamux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// contract is the OpenAPI document that the coordinator serves.
var contract struct {
	once     sync.Once
	document *openapi3.T
	router   routers.Router
}

func loadContract(u user) {
	contract.once.Do(func() {
		served := u.call("GET", "/openapi.yaml", "")
		require.Equal(u.t, http.StatusOK, served.status)
		var err error
		contract.document, err = openapi3.NewLoader().LoadFromData([]byte(served.body))
		require.NoError(u.t, err)
		contract.router, err = gorillamux.NewRouter(contract.document)
		require.NoError(u.t, err)
	})
}

// validating fails a test whose answers, or accepted requests, break the contract.
type validating struct {
	t    *testing.T
	next http.RoundTripper
}

func (v validating) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := v.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	route, parameters, err := contract.router.FindRoute(request)
	if err != nil {
		assert.Contains(v.t, []int{http.StatusNotFound, http.StatusMethodNotAllowed}, response.StatusCode, "%s is served and not described", request.URL)
		return response, nil
	}
	input := &openapi3filter.RequestValidationInput{
		Request: request.Clone(request.Context()), PathParams: parameters, Route: route,
		Options: &openapi3filter.Options{
			AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true, SkipSettingDefaults: true,
			ExcludeRequestBody: !isJSON(request.Header) || request.GetBody == nil, ExcludeResponseBody: isStream(response),
		},
	}
	if response.StatusCode < http.StatusBadRequest {
		v.checkRequest(input)
	}
	return response, v.checkResponse(input, response)
}

func (v validating) checkRequest(input *openapi3filter.RequestValidationInput) {
	request := input.Request
	if request.Body = http.NoBody; !input.Options.ExcludeRequestBody {
		request.Body, _ = request.GetBody()
	}
	assert.NoError(v.t, openapi3filter.ValidateRequest(request.Context(), input), "%s %s", request.Method, request.URL)
}

func (v validating) checkResponse(input *openapi3filter.RequestValidationInput, response *http.Response) (err error) {
	var body []byte
	if !isStream(response) {
		body, err = io.ReadAll(response.Body)
		_ = response.Body.Close()
		response.Body = io.NopCloser(bytes.NewReader(body))
	}
	if err != nil {
		return err
	}
	assert.NoError(v.t, openapi3filter.ValidateResponse(input.Request.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input, Status: response.StatusCode, Header: response.Header,
		Body: io.NopCloser(bytes.NewReader(body)), Options: input.Options,
	}), "the answer to %s %s", input.Request.Method, input.Request.URL)
	return nil
}

func isJSON(header http.Header) bool { return header.Get("Content-Type") == "application/json" }

func isStream(response *http.Response) bool {
	return response.StatusCode < http.StatusBadRequest && !isJSON(response.Header)
}

// requireSchema checks JSON that travels outside a body against one of the contract's schemas.
func requireSchema(t *testing.T, name string, text []byte) {
	t.Helper()
	var value any
	require.NoError(t, json.Unmarshal(text, &value))
	require.NoError(t, contract.document.Components.Schemas[name].Value.VisitJSON(value), "%.200s", text)
}
